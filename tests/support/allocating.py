"""Plugins whose allocations nothing but berth's record can tell: they adopt no pod."""

import json

from tests.support.asking import config_json
from tests.support.platform import written
from tests.support.plugin_packages import install_package

_PLUGINS = """
import json, os, ssl, urllib.request
from berth.plugin import Allocation, Bind, NodeFilter, Reserve

class OneDevice(NodeFilter, Reserve):
    def filter(self, pod, node, cycle):
        return "the device is taken" if cycle.cluster.allocations.get((self.name, node.name)) else None

    def reserve(self, cycle, node):
        return [Allocation(self.name, node, "device-0")]

    def adopt(self, cycle, node):
        return []

class OwnBinding(Bind):
    async def bind(self, pod, node):
        if pod.name != "by-plugin":
            return False
        url, token, authority = json.loads(os.environ["API_SERVER"])
        binding = {"metadata": {"name": pod.name, "uid": pod.uid, "resourceVersion": pod.version}}
        request = urllib.request.Request(
            f"{url}/api/v1/namespaces/default/pods/{pod.name}/binding",
            json.dumps(binding | {"target": {"name": node}}).encode(),
            {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
        )
        urllib.request.urlopen(request, context=ssl.create_default_context(cafile=authority)).close()
        return True
"""


def install_plugins(folder, *names, cluster=None, **config):
    """Returns a configuration file that enables them, and the environment in which berth finds them."""
    plugins = {"multiPoint": {"enabled": [{"name": name} for name in names]}}
    if "OwnBinding" in names:
        plugins["bind"] = {"enabled": [{"name": "OwnBinding"}]}
    env = install_package(folder, _PLUGINS, *names)
    if cluster:
        env["API_SERVER"] = json.dumps([cluster.url, cluster.token, str(cluster.folder / "api-tls/ca.crt")])
    return written(folder / "config.json", config_json({"plugins": plugins}, **config)), env
