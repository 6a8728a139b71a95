"""Generate berth.v1 from protos/, or with --check fail if what is committed is not current."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "services/berth/v1"


def generate() -> dict[str, bytes]:
    protos = sorted(ROOT.glob("protos/berth/v1/*.proto"))
    with_services = [path for path in protos if "\nservice " in path.read_text()]
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as out:
        for plugins, files in ((("python", "mypy"), protos), (("grpc_python", "mypy_grpc"), with_services)):
            if files:
                flags = [f"--{name}_out={'quiet:' * name.startswith('mypy')}{out}" for name in plugins]
                command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'protos'}", *flags, *files]
                if subprocess.run(command, env=env, check=False).returncode:
                    sys.exit("protoc failed")
        return {path.name: path.read_bytes() for path in Path(out, "berth/v1").iterdir()}


def main() -> None:
    fresh = generate()
    present = {path.name: path.read_bytes() for path in PACKAGE.glob("*_pb2*")}
    stale = sorted(name for name in fresh.keys() | present.keys() if fresh.get(name) != present.get(name))
    if stale and "--check" in sys.argv:
        sys.exit(f"stubs are out of date, run `make protos`: {', '.join(stale)}")
    for name in stale:
        if name in fresh:
            (PACKAGE / name).write_bytes(fresh[name])
        else:
            (PACKAGE / name).unlink()


if __name__ == "__main__":
    main()
