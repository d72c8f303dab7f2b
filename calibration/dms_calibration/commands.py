"""The handlers of the `dms-calibrate` commands."""

import itertools
import logging
import os
from argparse import Namespace
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from dms_calibration.assessment import describe_profile
from dms_calibration.boards.board import DEFAULT_BOARD, CalibrationBoard, parse_board
from dms_calibration.boards.detection import find_board
from dms_calibration.boards.pdf import render_board_pdf
from dms_calibration.correction.fitting import fit_correction
from dms_calibration.correction.plot import render_plot_svg
from dms_calibration.correction.samples import read_samples
from dms_calibration.importers import read_calibration_file
from dms_calibration.lens.models import LENS_MODELS
from dms_calibration.lens.solver import solve_lens
from dms_calibration.lens.view_collection import collect_views
from dms_calibration.mount import (
    LENS_REQUIRED_MESSAGE,
    POSITIONING_INSTRUCTIONS,
    compute_mount,
    measure_steady_pose,
    observe_board,
    observe_head,
)
from dms_calibration.pose_averaging import PoseObservation
from dms_calibration.profile_updates import (
    describe_dropped_sections,
    read_existing_profile,
    replace_lens,
    replace_mount,
)
from dms_calibration.progress import display_progress
from dms_calibration.region import make_default_region, make_region_around_head, parse_driver_region, select_driver_face
from edge.array_types import Image
from edge.bundle.manifest import load_bundle
from edge.capture import open_source
from edge.capture.camera_identity import get_camera_identity
from edge.errors import DmsError
from edge.fileio.atomic import check_output_paths, save_bytes
from edge.geometry.vehicle import Side
from edge.profiles.lookup import (
    check_identity,
    find_profile,
    get_pose_model_checksums,
    list_profile_directories,
    select_profile_path,
)
from edge.profiles.profile import CaptureMode, Profile, read_profile, write_profile
from edge.system.extras import require_extra
from edge.tracking.tracker import FaceTracker

log = logging.getLogger(__name__)

_PREPARATION_TIME_S = 5.0


def run_wizard(args: Namespace) -> None:
    require_extra("calibration", "flask", "waitress", "reportlab")
    from dms_calibration.wizard.server import WizardSettings, run_wizard_server

    identity = get_camera_identity(args.source)
    output_path = _resolve_output_path(args.out or (None if identity else Path("camera.yaml")), identity, args.source)
    board = _parse_board_options(args) if args.board or args.square_mm or args.marker_mm or args.dictionary else None
    settings = WizardSettings(args.source, identity, args.size, output_path, board, args.host, args.port)
    run_wizard_server(
        settings,
        _load_model_checksums(args.models),
        lambda: FaceTracker(None, args.models, args.backend, precision=args.precision),
    )


def write_board(args: Namespace) -> None:
    require_extra("calibration", "reportlab")
    if args.out.suffix.lower() != ".pdf":
        raise DmsError(f"invalid --out {args.out}; expected a .pdf file, because PDF preserves the board's scale.")
    save_bytes(args.out, render_board_pdf(_parse_board_options(args), args.paper))
    log.info("wrote %s. Print it at 100%%, and attach it to a flat, rigid surface.", args.out)


def calibrate_lens(args: Namespace) -> None:
    board = _parse_board_options(args)
    identity = _get_optional_identity(args.source)
    output_path = _resolve_output_path(args.out, identity, args.input_path)
    previous_profile = read_existing_profile(output_path, identity)
    with display_progress() as progress:
        views, size_px = collect_views(args.input_path, board, progress)
        lens = solve_lens(views, size_px, LENS_MODELS.get(args.model), progress)
    for view, error_px in lens.rejected.items():
        log.info("rejected %s, whose reprojection error is %.1f px", view.name, error_px)
    log.info("held-out error: %s", ", ".join(f"{name} {error:.3f} px" for name, error in lens.held_out_px.items()))
    profile = replace_lens(previous_profile, lens.camera, lens.quality)
    mode = profile.capture_mode or CaptureMode(*size_px)
    _save_profile(
        output_path,
        previous_profile,
        replace(profile, identity=identity or profile.identity, capture_mode=mode),
        args.models,
    )


def calibrate_mount(args: Namespace) -> None:
    if args.source is None and not (args.drive or args.region):
        raise DmsError("there is nothing to set. Give a SOURCE to measure the rotation, or --drive for the region.")
    identity = _get_optional_identity(args.source)
    path = args.camera or _require_saved_profile(identity, "Name the profile with --camera.")
    previous_profile = profile = read_profile(path)
    check_identity(profile, identity)
    side = args.drive or (profile.driver.side if profile.driver else None)
    if args.region and side is None:
        raise DmsError("--region requires the driver's side. Add --drive left or --drive right.")
    driver_region = parse_driver_region(side, args.region) if args.region and side else None
    if args.source is not None:
        observation, size_px = _measure_forward_pose(args, profile, side)
        profile = replace(
            replace_mount(profile, compute_mount(observation.rotation, args.method)),
            identity=identity or profile.identity,
        )
        if args.method == "head" and args.drive:
            driver_region = driver_region or make_region_around_head(observation, args.drive, size_px)
    if args.drive and (profile.driver is None or profile.driver.side != args.drive):
        driver_region = driver_region or make_default_region(args.drive, profile.mount)
    _save_profile(path, previous_profile, replace(profile, driver=driver_region or profile.driver), args.models)


def calibrate_correction(args: Namespace) -> None:
    check_output_paths([args.plot], [args.samples, args.camera])
    if args.plot and args.plot.suffix.lower() != ".svg":
        raise DmsError(f"invalid --plot {args.plot}; expected a .svg file.")
    profile = read_profile(args.camera) if args.camera else None
    fit = fit_correction(
        read_samples(args.samples), profile.mount if profile else None, _load_model_checksums(args.models)
    )
    for axis in fit.axes:
        print(axis)
    if args.plot and fit.axes:
        save_bytes(args.plot, render_plot_svg(fit.axes).encode())
    if fit.correction is None:
        raise DmsError(f"{args.samples}: {fit.rejection_reason} Nothing was saved.")
    if profile is None:
        log.info("nothing was saved, and no mount was applied. Add --camera FILE for both.")
    else:
        print()
        _save_profile(args.camera, profile, replace(profile, correction=fit.correction), args.models)


def show_profile(args: Namespace) -> None:
    path = Path(args.profile)
    if (
        not os.path.lexists(path)
        and path.suffix.lower() in (".yaml", ".yml", ".xml", ".json")
        and "://" not in args.profile
    ):
        raise DmsError(f"{path} does not exist. Check the path.")
    if identity := get_camera_identity(args.profile):
        path = _require_saved_profile(identity, "Make one with `dms-calibrate wizard`.")
        log.info("the profile is %s", path)
    print(describe_profile(read_calibration_file(path), _load_model_checksums(args.models)))


def import_calibration(args: Namespace) -> None:
    identity = _get_optional_identity(args.source)
    imported = read_calibration_file(args.file, args.cam, args.size, LENS_MODELS.get(args.model))
    output_path = _resolve_output_path(args.out, identity, args.file)
    previous_profile = read_existing_profile(output_path, identity)
    # An edge-dms profile is copied in full. Another program's file supplies only the lens.
    is_full_profile = imported.mount or imported.driver or imported.correction
    profile = imported if is_full_profile else replace_lens(previous_profile, imported.camera, imported.lens_quality)
    mode = profile.capture_mode or imported.capture_mode or CaptureMode(*imported.camera.size_px)
    _save_profile(
        output_path,
        previous_profile,
        replace(profile, identity=identity or profile.identity or imported.identity, capture_mode=mode),
        args.models,
    )


def _measure_forward_pose(
    args: Namespace, profile: Profile, side: Side | None
) -> tuple[PoseObservation, tuple[int, int]]:
    """Return the steady pose of the board or head in `args.source`, and the frame size in pixels."""
    with closing(open_source(args.source, size_px=profile.capture_size_px)) as source:
        frames = iter(source)
        first_frame = next(frames)
        camera = profile.camera.rescale_to(first_frame.image.shape[1], first_frame.image.shape[0])
        if args.method == "board":
            if not camera.measured:
                raise DmsError(LENS_REQUIRED_MESSAGE)
            board = _parse_board_options(args)

            def observe_pose(image: Image) -> PoseObservation | None:
                return observe_board(view, camera) if (view := find_board(image, board)) else None
        else:
            tracker = FaceTracker(
                replace(profile, correction=None), args.models, args.backend, precision=args.precision
            )

            def observe_pose(image: Image) -> PoseObservation | None:
                return observe_head(face) if (face := select_driver_face(tracker.detect(image), side)) else None

        if source.is_live:
            log.info("%s Measuring starts in %.0f s.", POSITIONING_INSTRUCTIONS[args.method], _PREPARATION_TIME_S)
        start_delay_s = _PREPARATION_TIME_S if source.is_live else None
        all_frames = itertools.chain([first_frame], frames)
        return measure_steady_pose(all_frames, observe_pose, args.method, start_delay_s), camera.size_px


def _parse_board_options(args: Namespace) -> CalibrationBoard:
    return parse_board(args.board or DEFAULT_BOARD, args.square_mm, args.marker_mm, args.dictionary)


def _load_model_checksums(bundle_directory: Path | None) -> dict[str, str]:
    return get_pose_model_checksums(load_bundle(bundle_directory, quiet=True))


def _get_optional_identity(source: str | None) -> str | None:
    return None if source is None else get_camera_identity(source)


def _require_saved_profile(identity: str | None, remedy: str) -> Path:
    if identity is None:
        raise DmsError(f"only a live camera has a saved profile. {remedy}")
    if (path := find_profile(identity)) is None:
        raise DmsError(
            f"there is no profile for {identity} in {' or '.join(map(str, list_profile_directories()))}. {remedy}"
        )
    return path


def _resolve_output_path(output_path: Path | None, identity: str | None, input_path: str | Path) -> Path:
    """Return the path at which to save the profile. It is validated early, so that an invalid path wastes no work."""
    if output_path is None:
        if identity is None:
            raise DmsError("the profile has no output path: give --out FILE, or a live camera as --source.")
        output_path = select_profile_path(identity)
        output_path.parent.mkdir(parents=True, exist_ok=True)
    check_output_paths([output_path], [input_path])
    if output_path.is_dir() or not os.access(output_path.parent, os.W_OK):
        raise DmsError(f"cannot write {output_path}. Give a file in a directory that exists and is writable.")
    return output_path


def _save_profile(
    path: Path, previous_profile: Profile | None, profile: Profile, bundle_directory: Path | None
) -> None:
    description = describe_profile(profile, _load_model_checksums(bundle_directory))
    backup_path = write_profile(path, profile)
    print(description, flush=True)
    if dropped_description := describe_dropped_sections(previous_profile, profile):
        log.warning("%s", dropped_description)
    log.info("saved %s%s", path, f"; the previous profile is {backup_path}" if backup_path else "")
