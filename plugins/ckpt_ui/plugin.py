"""The Airflow plugin that adds the overview and the tabs. Every Airflow process loads it, so it imports little."""

from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ckpt_provider._runtime.compat import AirflowPlugin, base_url
from ckpt_provider._tabs import TabLink, page, url_route
from ckpt_provider.links import CheckpointsLink, TilesLink

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

__all__ = ["CkptPlugin"]

_PREFIX = "/ckpt"


class _LazyApp:
    """Builds the web app at its first request, which spares each task's process the API server's imports."""

    _app: "ASGIApp | None" = None

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        if self._app is None:
            from ckpt_ui._app import create_app

            self._app = create_app(scope["app"])
        await self._app(scope, receive, send)


def _folder(name: str) -> str:
    return f"{urlsplit(base_url()).path.rstrip('/')}{_PREFIX}/static/{name}"


def _overview() -> dict[str, object]:
    return {
        "name": "ckpt runs",
        "destination": "nav",
        "nav_top_level": True,  # where Airflow knows this key, other plugins do not push it into a submenu
        "url_route": "ckpt-overview",
        "href": f"{_folder('overview')}/index.html",
        "icon": f"{_folder('overview')}/icon.svg",
    }


def _tab(link: type[TabLink]) -> dict[str, object]:
    folder = _folder(page(link))
    return {
        "name": link.name,
        "destination": "dag_run",
        "url_route": url_route(link),
        "href": f"{folder}/index.html?dag_id={{DAG_ID}}&run_id={{RUN_ID}}",
        "icon": f"{folder}/icon.svg",
    }


class CkptPlugin(AirflowPlugin):
    name = "ckpt"
    fastapi_apps = [{"name": "ckpt", "app": _LazyApp(), "url_prefix": _PREFIX}]
    external_views = [_tab(TilesLink), _tab(CheckpointsLink), _overview()]
