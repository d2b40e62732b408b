"""The web app behind the overview and the tabs: static pages that hold no data, and data routes that only read."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles

from ckpt_provider.errors import InputError
from ckpt_ui import _checkpoints, _tiles
from ckpt_ui._access import MAY_READ
from ckpt_ui._overview.route import router as overview_router

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # so that an upgrade never mixes old modules with new
}


class _Pages(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_PAGE_HEADERS)
        return response


def create_app(airflow: FastAPI) -> FastAPI:
    app = FastAPI(openapi_url=None, exception_handlers={InputError: _explain})
    app.state = airflow.state  # Airflow's dependencies look there for its DAGs and its auth manager
    data = APIRouter(prefix="/api/dags/{dag_id}", dependencies=MAY_READ)
    data.include_router(_tiles.router)
    data.include_router(_checkpoints.router)
    app.include_router(data)
    app.include_router(overview_router)  # it shows many DAGs, and checks each
    app.mount("/static", _Pages(directory=Path(__file__).with_name("static")))
    return app


async def _explain(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, status_code=422)
