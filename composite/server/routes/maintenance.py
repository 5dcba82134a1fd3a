"""The routes for findings and retraining."""

from fastapi import APIRouter, Response

from composite.edits.report import Diagnosis
from composite.server.retrainer import RetrainingStatus
from composite.server.routes.types import VERSION_HEADER, ServiceParameter

router = APIRouter(tags=["Maintenance"])


@router.get("/findings")
def list_findings(service: ServiceParameter, response: Response) -> Diagnosis:
    """Return the likely mislabels, the confused pairs and the classes that need more images."""
    response.headers[VERSION_HEADER], diagnosis = service.diagnose_model()
    return diagnosis


@router.post("/retrain", status_code=202)
def start_retraining(
    service: ServiceParameter, expected_version: str | None = None
) -> RetrainingStatus:
    """Start retraining. Until it ends, the old model serves predictions, and edits get 409."""
    service.retrainer.start_job(expected_version)
    return service.retrainer.status


@router.get("/retrain")
async def get_retraining_status(service: ServiceParameter) -> RetrainingStatus:
    """Return the progress or the result of the latest retraining."""
    return service.retrainer.status


@router.delete("/retrain", status_code=202)
async def cancel_retraining(service: ServiceParameter) -> RetrainingStatus:
    """Abort retraining after its current step, which leaves the model unchanged."""
    service.retrainer.cancel_job()
    return service.retrainer.status
