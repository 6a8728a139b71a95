"""The commands reach a real API server in the ways that kubectl does."""

import json
import os

from tests.support.kubeconfigs import exec_credential, exec_user, write_kubeconfig
from tests.support.objects import node_json, pod_json
from tests.support.platform import Platform, cli
from tests.support.programs import free_port
from tests.support.proxies import HttpProxy, SocksProxy

NAME = "api.berth.test"  # only the proxies know it


def test_a_context_of_a_list_is_served_and_asked_through_proxies(cluster, tmp_path):
    cluster.create(node_json("a"), pod_json("p", schedulerName="berth"))
    remote = json.loads(cluster.kubeconfig.read_text())["clusters"][0]["cluster"]
    remote |= {"server": cluster.url.replace("127.0.0.1", NAME), "tls-server-name": "localhost"}
    user = exec_user(f"echo run >> runs; echo '{exec_credential(token=cluster.token)}'")
    with SocksProxy() as socks, HttpProxy() as http:
        files = [
            write_kubeconfig(tmp_path / "first", {"server": f"https://127.0.0.1:{free_port()}"}, name="down"),
            tmp_path / "missing",
            write_kubeconfig(tmp_path / "second", remote | {"proxy-url": socks.url()}, user, name="socks"),
            write_kubeconfig(tmp_path / "third", remote, user, name="http"),
        ]
        environment = {"KUBECONFIG": os.pathsep.join(map(str, files))}
        environment |= {"HTTPS_PROXY": http.url(), "NO_PROXY": "10.0.0.0/8,127.0.0.1"}
        with Platform(tmp_path, "--context", "socks", env=environment):
            assert cluster.bound(1) == {"p": "a"}
        assert (tmp_path / "runs").read_text() == "run\n", "all services share one run of the plugin"
        assert (set(socks.asked), http.asked) == ({NAME}, [])
        doctor = cli("doctor", "--context", "http", env=os.environ | environment)
        assert (doctor.returncode, set(http.asked)) == (0, {NAME}), doctor.stderr
