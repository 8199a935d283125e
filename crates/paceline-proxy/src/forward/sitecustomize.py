"""`paceline run` has Python load this file, so that a program's own settings work as they did."""

import importlib.machinery
import os
import sys
from types import ModuleType
from typing import Any, Callable, Dict, Optional  # noqa: UP035

FOLDER = os.path.dirname(os.path.abspath(__file__))


def trust_the_proxy(ssl: Any) -> None:
    """A context that is given its own roots gets the proxy's authority beside them."""
    load = ssl.SSLContext.load_verify_locations

    def load_verify_locations(self: Any, *args: Any, **kwargs: Any) -> None:
        load(self, *args, **kwargs)
        authority = os.path.join(FOLDER, "authority.pem")
        if os.path.exists(authority):
            load(self, authority)

    ssl.SSLContext.load_verify_locations = load_verify_locations


def keep_session_verify(sessions: Any) -> None:
    """requests lets the environment outrank `Session.verify`, but the user set no such variable."""
    merge = sessions.Session.merge_environment_settings

    def merge_environment_settings(
        self: Any, url: Any, proxies: Any, stream: Any, verify: Any, cert: Any
    ) -> Any:
        settings = merge(self, url, proxies, stream, verify, cert)
        if str(settings["verify"]).endswith("paceline-default.pem") and verify is None:
            settings["verify"] = self.verify
        return settings

    sessions.Session.merge_environment_settings = merge_environment_settings


def ignore_all_proxy(request: Any) -> None:
    """urllib takes no notice of ALL_PROXY. This user name tells the proxy to do the same."""
    init = request.ProxyHandler.__init__

    def __init__(self: Any, proxies: Any = None) -> None:
        if proxies is None:
            proxies = {
                scheme: url.replace("//paceline:", "//paceline-plain:")
                for scheme, url in request.getproxies().items()
            }
        init(self, proxies)

    request.ProxyHandler.__init__ = __init__


PATCHES: Dict[str, Callable[[Any], None]] = {  # noqa: UP006
    "ssl": trust_the_proxy,
    "requests.sessions": keep_session_verify,
    "pip._vendor.requests.sessions": keep_session_verify,
    "urllib.request": ignore_all_proxy,
}


class PatchOnImport:
    """Importing those modules here would slow every program, and upset gevent."""

    def find_spec(self, name: str, path: Any = None, target: Optional[ModuleType] = None) -> Any:  # noqa: UP045
        if name not in PATCHES:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (it.find_spec(name, path) for it in later if hasattr(it, "find_spec"))
        spec: Any = next((it for it in specs if it), None)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                PATCHES[name](module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def load_the_hidden_one() -> None:
    """Python loads only the first `sitecustomize` on its path."""
    later = sys.path[sys.path.index(FOLDER) + 1 :] if FOLDER in sys.path else []
    spec: Any = importlib.machinery.PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


for _name, _patch in PATCHES.items():
    if _name in sys.modules:
        _patch(sys.modules[_name])
sys.meta_path.insert(0, PatchOnImport())
load_the_hidden_one()
