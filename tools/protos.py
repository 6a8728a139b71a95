"""Generate the stubs from protos/, or with --check fail if what is committed is not current."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "services"


def generate() -> dict[str, bytes]:
    protos = sorted(ROOT.glob("protos/berth/**/*.proto"))
    with_services = [path for path in protos if "\nservice " in path.read_text()]
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as out:
        for plugins, files in ((("python", "mypy"), protos), (("grpc_python", "mypy_grpc"), with_services)):
            if files:
                flags = [f"--{name}_out={'quiet:' * name.startswith('mypy')}{out}" for name in plugins]
                command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'protos'}", *flags, *files]
                if subprocess.run(command, env=env, check=False).returncode:
                    sys.exit("protoc failed")
        return stubs_in(Path(out))


def stubs_in(folder: Path) -> dict[str, bytes]:
    paths = (path for path in folder.rglob("*_pb2*") if path.suffix in (".py", ".pyi"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def main() -> None:
    fresh = generate()
    present = stubs_in(SOURCE)
    stale = sorted(name for name in fresh.keys() | present.keys() if fresh.get(name) != present.get(name))
    if stale and "--check" in sys.argv:
        sys.exit(f"stubs are out of date, run `make protos`: {', '.join(stale)}")
    for name in stale:
        if name in fresh:
            (SOURCE / name).write_bytes(fresh[name])
        else:
            (SOURCE / name).unlink()


if __name__ == "__main__":
    main()
