"""A user's plugins, installed as far as berth can tell."""


def install_package(folder, source, *names):
    """`names` are the plugins' classes in the source. Returns the environment in which berth finds them."""
    (folder / "own_plugins.py").write_text(source)
    (package := folder / "own_plugins-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: own-plugins\nVersion: 1\n")
    entry_points = "".join(f"{name} = own_plugins:{name}\n" for name in names)
    (package / "entry_points.txt").write_text(f"[berth.plugins]\n{entry_points}")
    return {"PYTHONPATH": str(folder)}
