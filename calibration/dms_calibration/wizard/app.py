"""The wizard's HTTP routes, and the actions that its page posts."""

import time
from typing import Annotated, Any, Literal

import msgspec
from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException

from dms_calibration.boards.board import parse_board
from dms_calibration.boards.pdf import PAPER_SIZES_MM, render_board_pdf
from dms_calibration.correction.samples import compute_target_angles_deg, format_samples_csv
from dms_calibration.region import make_default_region, parse_driver_region
from dms_calibration.wizard.access import install_access_control
from dms_calibration.wizard.draft import ProfileDraft
from dms_calibration.wizard.frame_handler import MeasurementPurpose, PendingMeasurement, WizardFrameHandler
from dms_calibration.wizard.session import SampleTarget, WizardStep
from dms_calibration.wizard.status import build_status
from edge.errors import DmsError
from edge.geometry.vehicle import Side

_MAX_REQUEST_BYTES = 16 << 10

_Centimeters = Annotated[float, msgspec.Meta(ge=-1000, le=1000)]


class _Action(msgspec.Struct, tag_field="action"):
    """A request from the page. Each subclass's tag is the value of the "action" field."""

    def apply(self, draft: ProfileDraft, frame_handler: WizardFrameHandler) -> None:
        raise NotImplementedError


class SetStepAction(_Action, tag="go"):
    step: WizardStep

    def apply(self, draft: ProfileDraft, frame_handler: WizardFrameHandler) -> None:
        frame_handler.measurement = None
        draft.update_session(step=self.step)


class SetBoardAction(_Action, tag="board"):
    name: str
    square_mm: float | None = None
    dictionary: str | None = None

    def apply(self, draft: ProfileDraft, frame_handler: WizardFrameHandler) -> None:
        draft.update_session(board=parse_board(self.name, self.square_mm, None, self.dictionary))


class CaptureViewAction(_Action, tag="capture"):
    def apply(self, draft: ProfileDraft, frame_handler: WizardFrameHandler) -> None:
        frame_handler.capture_view()


class SetDriverRegionAction(_Action, tag="driver"):
    side: Side
    region: list[float] | None = None

    def apply(self, draft: ProfileDraft, frame_handler: WizardFrameHandler) -> None:
        mount = draft.result.profile.mount
        driver = parse_driver_region(self.side, self.region) if self.region else make_default_region(self.side, mount)
        draft.update_measurements(lambda _: {"driver": driver, "driver_placed": bool(self.region)})


class MeasureAction(_Action, tag="measure"):
    purpose: MeasurementPurpose
    wait_s: Annotated[float, msgspec.Meta(ge=0, le=30)] = 0
    name: Annotated[str, msgspec.Meta(max_length=60)] = ""
    angles_deg: tuple[float, float] | None = None
    position_cm: tuple[_Centimeters, _Centimeters, _Centimeters] | None = None

    def apply(self, draft: ProfileDraft, frame_handler: WizardFrameHandler) -> None:
        target = self._build_target() if self.purpose == "sample" else None
        frame_handler.start_measurement(PendingMeasurement(self.purpose, time.monotonic() + self.wait_s, target))

    def _build_target(self) -> SampleTarget:
        angles_deg = compute_target_angles_deg(*self.position_cm)[:2] if self.position_cm else self.angles_deg
        if angles_deg is None or abs(angles_deg[0]) > 90 or abs(angles_deg[1]) > 60:
            raise DmsError("invalid target; expected a yaw from -90° to 90° and a pitch from -60° to 60°.")
        return SampleTarget(round(angles_deg[0], 2), round(angles_deg[1], 2), self.name.strip())


class CancelAction(_Action, tag="cancel"):
    def apply(self, draft: ProfileDraft, frame_handler: WizardFrameHandler) -> None:
        frame_handler.measurement = None


class RemoveSampleAction(_Action, tag="remove"):
    sample: int

    def apply(self, draft: ProfileDraft, frame_handler: WizardFrameHandler) -> None:
        draft.update_measurements(
            lambda session: {
                "samples": [sample for index, sample in enumerate(session.samples) if index != self.sample]
            }
        )


class ClearStepAction(_Action, tag="clear"):
    step: Literal["lens", "mount", "correction"]

    def apply(self, draft: ProfileDraft, frame_handler: WizardFrameHandler) -> None:
        if self.step == "lens":
            draft.clear_views()
        else:
            draft.update_measurements(lambda _: {"mount": None} if self.step == "mount" else {"samples": []})


class SaveAction(_Action, tag="save"):
    def apply(self, draft: ProfileDraft, frame_handler: WizardFrameHandler) -> None:
        draft.save_profile()


_ACTION_DECODER = msgspec.json.Decoder(
    SetStepAction
    | SetBoardAction
    | CaptureViewAction
    | SetDriverRegionAction
    | MeasureAction
    | CancelAction
    | RemoveSampleAction
    | ClearStepAction
    | SaveAction
)


def create_app(draft: ProfileDraft, frame_handler: WizardFrameHandler, token: str | None) -> Flask:
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES
    install_access_control(app, token)

    @app.get("/")
    def get_page() -> Response:
        return app.send_static_file("index.html")

    @app.route("/state", methods=["GET", "POST"])
    def handle_state() -> Response:
        if request.method == "POST":
            _ACTION_DECODER.decode(request.get_data()).apply(draft, frame_handler)
        return Response(msgspec.json.encode(build_status(draft, frame_handler)), mimetype="application/json")

    @app.get("/frame.jpg")
    def get_frame() -> Response:
        jpeg = frame_handler.render_jpeg()
        return Response(jpeg, mimetype="image/jpeg") if jpeg else Response(status=204)

    @app.get("/plot.svg")
    def get_plot() -> Response:
        return Response(draft.result.plot, mimetype="image/svg+xml")

    @app.get("/board.pdf")
    def get_board_pdf() -> Response:
        if (paper := request.args.get("paper", "a4")) not in PAPER_SIZES_MM:
            abort(400, f"Invalid paper {paper!r}; expected one of: {', '.join(PAPER_SIZES_MM)}.")
        return Response(render_board_pdf(draft.session.board, paper), mimetype="application/pdf")

    @app.get("/samples.csv")
    def get_samples_csv() -> Response:
        return Response(format_samples_csv(draft.result.samples).encode("utf-8-sig"), mimetype="text/csv")

    @app.errorhandler(DmsError)
    @app.errorhandler(msgspec.DecodeError)
    @app.errorhandler(HTTPException)
    def handle_error(error: Any) -> Response:
        text, status_code = (error.description, error.code) if isinstance(error, HTTPException) else (str(error), 400)
        return Response(text, status_code, mimetype="text/plain")

    return app
