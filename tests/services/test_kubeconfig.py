"""Reading kubeconfigs. Where kubectl would reach a server, it is asked too, and must agree."""

import asyncio
import base64
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from yarl import URL

from berth.cluster.client import connect
from berth.cluster.kubeconfig import from_kubeconfig
from berth.cluster.proxies import proxy_for
from berth.cluster.replies import RequestOutcome
from berth.model.errors import BadInput
from tests.support.kubeconfigs import certificate_chain, exec_credential, exec_user, write_kubeconfig
from tests.support.programs import free_port, program
from tests.support.proxies import HttpProxy, SocksProxy
from tests.support.web import serving

NAME = "api.berth.test"  # only the proxies know it
NOT_LOOPBACK = "0.0.0.0"  # to the rules for proxies; but a connection to it reaches this machine
SOMEWHERE = {"server": "https://127.0.0.1:1"}  # for tests that make no request
USER = {"token": "secret"}


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for variable in ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
        monkeypatch.delenv(variable.lower(), raising=False)


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    return certificate_chain(tmp_path_factory.mktemp("chain"), NAME)


@pytest.fixture(scope="module")
def port(chain):
    with serving(lambda *_: {}, tls=chain) as url:
        yield URL(url).port


@pytest.fixture
def kubeconfig(tmp_path, chain, port):
    def write(host, authority="intermediate", **more):
        cluster = {"server": f"https://{host}:{port}", "certificate-authority": str(chain / f"{authority}.crt")}
        cluster |= {field.replace("_", "-"): value for field, value in more.items()}
        return write_kubeconfig(tmp_path / "config", cluster, USER)

    return write


def kubectl(kubeconfig, *words):
    environment = {**os.environ, "KUBECONFIG": str(kubeconfig)}
    return subprocess.run([program("kubectl"), *words], env=environment, capture_output=True, text=True, check=False)


def kubectl_reaches(kubeconfig):
    return kubectl(kubeconfig, "get", "--raw", "/x").returncode == 0


def get_and_post(kubeconfig):
    async def main():
        async with connect(kubeconfig) as api:
            return [await api.send("GET", "/x"), await api.send("POST", "/x", b"{}")]

    return asyncio.run(main())


def berth_reaches(kubeconfig):
    get, post = get_and_post(kubeconfig)
    assert get.ok == post.ok
    return get.ok


@pytest.mark.parametrize(("authority", "trusted"), [("intermediate", True), ("other", False)])
def test_an_intermediate_may_be_the_only_authority(kubeconfig, authority, trusted):
    path = kubeconfig("127.0.0.1", authority)
    assert (berth_reaches(path), kubectl_reaches(path)) == (trusted, trusted)


@pytest.mark.parametrize("kind", [HttpProxy, SocksProxy])
@pytest.mark.parametrize("through", ["proxy-url", "HTTPS_PROXY"])
def test_a_proxy_resolves_the_name_and_takes_a_password(kubeconfig, monkeypatch, kind, through):
    with kind("me:hunter2") as proxy:
        if through == "proxy-url":
            path = kubeconfig(NAME, proxy_url=proxy.url())
        else:
            path = kubeconfig(NAME)
            monkeypatch.setenv(through, proxy.url())
        assert berth_reaches(path)
        assert kubectl_reaches(path)
        assert set(proxy.asked) == {NAME}


def test_a_proxy_may_speak_tls(kubeconfig, chain):
    with HttpProxy(tls=chain) as proxy:
        path = kubeconfig(NAME, proxy_url=proxy.url())
        assert berth_reaches(path)
        assert kubectl_reaches(path)


@pytest.mark.parametrize("kind", [HttpProxy, SocksProxy])
def test_the_servers_name_is_checked_through_a_proxy(kubeconfig, kind):
    with kind() as proxy:
        assert not berth_reaches(kubeconfig("other.berth.test", proxy_url=proxy.url()))
        assert berth_reaches(kubeconfig("other.berth.test", proxy_url=proxy.url(), tls_server_name=NAME))


@pytest.mark.parametrize("kind", [HttpProxy, SocksProxy])
def test_what_a_proxy_refuses_was_never_sent_and_no_password_is_told(kubeconfig, kind):
    with kind("me:hunter2") as proxy:
        replies = get_and_post(kubeconfig(NAME, proxy_url=proxy.url("me:hunter3")))
    replies += get_and_post(kubeconfig(NAME, proxy_url=f"{kind.scheme}://me:hunter2@127.0.0.1:{free_port()}"))
    assert {reply.outcome for reply in replies} == {RequestOutcome.DEFERRED}
    assert "proxy" in replies[0].message
    assert not any("hunter" in reply.message for reply in replies)


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        (NOT_LOOPBACK, "", True),
        (NOT_LOOPBACK, "example.test, 0.0.0.0/8", False),
        (NOT_LOOPBACK, "10.0.0.0/8", True),
        (NOT_LOOPBACK, "0.0.0.0:{port}", False),
        (NOT_LOOPBACK, "0.0.0.0:1", True),
        (NOT_LOOPBACK, "*", False),
        ("127.0.0.1", "", False),
        ("localhost", "", False),
    ],
)
def test_no_proxy_exempts_what_it_does_for_kubectl(kubeconfig, monkeypatch, port, host, no_proxy, proxied):
    path = kubeconfig(host, tls_server_name=NAME)
    for reaches in (berth_reaches, kubectl_reaches):
        with HttpProxy() as proxy:
            monkeypatch.setenv("https_proxy", f"127.0.0.1:{proxy.port}")
            monkeypatch.setenv("NO_PROXY", no_proxy.format(port=port))
            assert reaches(path)
            assert bool(proxy.asked) == proxied


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("corp.test", "corp.test", False),
        ("api.corp.test", "CORP.test", False),
        ("mycorp.test", "corp.test", True),
        ("corp.test", ".corp.test", True),
        ("api.corp.test", ".corp.test", False),
        ("corp.test", "*.corp.test", True),
        ("api.corp.test", "*.corp.test", False),
        ("api.corp.test", "corp.test:443", False),
        ("api.corp.test:6443", "corp.test:443", True),
        ("api.corp.test", ",:443,not/a/network", True),
        ("192.0.2.1", "2.1", True),
        ("192.0.2.1", "192.0.2.77/24", False),
        ("[2001:db8::1]", "192.0.2.0/24,2001:db8::/32", False),
        ("[2001:db8::1]", "2001:db8:0::1", False),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", False),
        ("[2001:db8::1]", "[2001:db8::1]:6443", True),
        ("[::1]", "", False),
    ],
)
def test_the_rules_of_no_proxy(server, no_proxy, proxied):
    environment = {"HTTPS_PROXY": "proxy.test:3128", "no_proxy": no_proxy}
    assert proxy_for(URL(f"https://{server}"), "", environment) == (URL("http://proxy.test:3128") if proxied else None)


def test_proxy_url_wins_over_the_environment_and_each_scheme_has_its_variable():
    environment = {"HTTPS_PROXY": "http://a.test", "NO_PROXY": "*"}
    assert proxy_for(URL("https://localhost"), "socks5://b.test", environment) == URL("socks5://b.test")
    assert proxy_for(URL("http://api.test"), "", {"HTTPS_PROXY": "http://a.test"}) is None
    with pytest.raises(BadInput, match=r"^proxy-url: expected an http://, https:// or socks5:// URL$"):
        proxy_for(URL("https://api.test"), "ftp://me:hunter2@b.test", {})


@pytest.mark.parametrize(("context", "expected"), [("", "https://second.test"), ("b", "https://fourth.test")])
def test_in_a_list_the_first_wins_and_missing_files_are_skipped(tmp_path, context, expected):
    (empty := tmp_path / "empty").touch()
    files = [
        tmp_path / "missing",
        empty,
        write_kubeconfig(tmp_path / "1", {"server": "https://first.test"}, name="unused", current=""),
        write_kubeconfig(tmp_path / "2", {"server": "https://second.test"}, name="a"),
        "",
        write_kubeconfig(tmp_path / "3", {"server": "https://third.test"}, name="a", current="unused"),
        write_kubeconfig(tmp_path / "4", {"server": "https://fourth.test"}, name="b"),
    ]
    listed = os.pathsep.join(map(str, files))
    view = kubectl(listed, "config", "view", "--minify", f"--context={context}", "-o", "jsonpath={..server}")
    assert (from_kubeconfig(Path(listed), context).server, view.stdout) == (expected, expected)


@pytest.mark.parametrize("indent", [None, "\t"])
def test_a_path_is_relative_to_the_file_that_names_it(tmp_path, indent):
    first = write_kubeconfig(tmp_path / "a/config", SOMEWHERE | {"certificate-authority": "file"})
    first.write_text(json.dumps(json.loads(first.read_text()) | {"users": None}, indent=indent))
    second = write_kubeconfig(tmp_path / "b/config", {}, {"tokenFile": "file", "token": "stale"})
    (tmp_path / "a/file").write_text("authority")
    for token in ("one", "two"):
        (tmp_path / "b/file").write_text(f"{token}\n")
        credentials = from_kubeconfig(tmp_path / f"a/config{os.pathsep}{second}")
        assert (credentials.authority, credentials.authorization) == (b"authority", f"Bearer {token}")


@pytest.mark.parametrize("given", ["inline", "by a plugin"])
def test_a_key_is_written_nowhere(tmp_path, chain, monkeypatch, given):
    certificate, key = ((chain / name).read_bytes() for name in ("tls.crt", "tls.key"))
    user = {"client-certificate-data": base64.b64encode(certificate).decode(), "token": "", "exec": None}
    user["client-key-data"] = base64.b64encode(key).decode()
    if given == "by a plugin":
        status = exec_credential(clientCertificateData=certificate.decode(), clientKeyData=key.decode())
        user = exec_user(f"printf %s '{status}'")
    path = write_kubeconfig(tmp_path / "config", SOMEWHERE, user)
    before = path.read_bytes()
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    credentials = from_kubeconfig(path)
    credentials.tls()
    assert (credentials.certificate, credentials.key, credentials.authorization) == (certificate, key, "")
    assert (list(scratch.iterdir()), path.read_bytes()) == ([], before)


def test_oidc_renews_only_with_a_trusted_issuer_and_saves_nothing(tmp_path):
    def jwt(expiry):
        return "e30." + base64.urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).decode().rstrip("=") + ".x"

    chain = certificate_chain(tmp_path, NAME)

    def issuer(path, _):
        renewed = {"id_token": jwt(2**32), "refresh_token": "next", "access_token": "a", "token_type": "Bearer"}
        return renewed if path == "token" else {"token_endpoint": f"{url}/token"}

    with serving(issuer, tls=chain) as url:
        (both := tmp_path / "both.crt").write_text(
            (chain / "root.crt").read_text() + (chain / "intermediate.crt").read_text()
        )
        config = {"id-token": jwt(1), "refresh-token": "r", "client-id": "c", "client-secret": "s"}
        config |= {"idp-issuer-url": url, "idp-certificate-authority": str(both)}
        path = write_kubeconfig(tmp_path / "config", SOMEWHERE, {"auth-provider": {"name": "oidc", "config": config}})
        before = path.read_bytes()
        assert from_kubeconfig(path).authorization == f"Bearer {jwt(2**32)}"
        del config["idp-certificate-authority"]
        user = {"auth-provider": {"name": "oidc", "config": config}}
        with pytest.raises(BadInput, match=r"openid-configuration.*CERTIFICATE_VERIFY_FAILED"):
            from_kubeconfig(write_kubeconfig(tmp_path / "untrusting", SOMEWHERE, user))
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("user", "problem"),
    [
        (exec_user("echo please log in >&2; exit 3"), 'exec plugin "sh": process returned 3. please log in'),
        (exec_user("echo hello"), "failed to decode"),
        (exec_user(f"echo '{exec_credential()}'"), "neither a token nor a certificate"),
        (exec_user(f"echo '{exec_credential(token='secret', expirationTimestamp='soon')}'"), "expirationTimestamp"),
        ({"exec": {"apiVersion": "v1", "command": "./absent", "installHint": "Ask Sam"}}, "No such file.*Ask Sam"),
        ({"exec": {"command": "sh"}}, "apiVersion is missing"),
        ({"tokenFile": "absent"}, "absent: No such file"),
        ({"client-key-data": "secre"}, "not base64"),
        ({"auth-provider": {"name": "azure"}}, '"azure" gave no token'),
        ({"auth-provider": {"name": "oidc", "config": {"client-secret": "secret"}}}, "auth-provider: a field is"),
        ({"as": "admin"}, "impersonation"),
        ("secret", "wrong type"),
    ],
)
def test_a_user_that_cannot_sign_in_is_an_error_that_tells_no_secret(tmp_path, user, problem):
    with pytest.raises(BadInput, match=problem) as raised:
        from_kubeconfig(write_kubeconfig(tmp_path / "config", SOMEWHERE, user))
    assert "secre" not in str(raised.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "it is empty"),
        ("a: b\ntoken: secret: [", "not YAML or JSON at line 2$"),
        ("- a", "not a kubeconfig"),
        ("users: [{token: a}, {token: b}]", "not a kubeconfig"),
        ("kind: Pod", "current-context"),
        ("current-context: prd\ncontexts: [{name: prod}]", 'no context named "prd"; did you mean "prod"'),
        ("current-context: a\ncontexts: [{name: a, context: {cluster: b}}]", 'no cluster named "b"'),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, problem):
    (path := tmp_path / "config").write_text(text)
    with pytest.raises(BadInput, match=f"^{path}: .*{problem}"):
        from_kubeconfig(path)


def test_a_plugin_runs_again_at_expiry_and_its_failure_then_is_told(tmp_path, caplog):
    (printed := tmp_path / "printed").write_text(exec_credential(token="a", expirationTimestamp="2000-01-01T00:00:00Z"))

    async def main(path):
        async with connect(path) as api:
            printed.unlink()
            await asyncio.sleep(1.05)
            assert (await api.send("GET", "/x")).ok

    with serving(lambda *_: {}) as url:
        asyncio.run(main(write_kubeconfig(tmp_path / "config", {"server": url}, exec_user("cat printed"))))
    assert "cannot renew the credentials" in caplog.text
    assert "printed: No such file" in caplog.text


def test_only_reading_a_kubeconfig_imports_the_package():
    code = "import sys, berth.cli.up, berth.cli.doctor, berth.watcher.service; sys.exit('kubernetes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
