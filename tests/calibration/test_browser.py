"""Tests the whole wizard in Chromium. If DMS_SCREENSHOTS names a directory, each step's screenshot is saved there."""

import os
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from dms_calibration.correction.samples import read_samples
from edge.geometry import rotation
from edge.profiles.profile import read_profile
from tests.calibration import scenes
from tests.calibration.stream import serve_network_camera
from tests.calibration.wizard_process import serve_wizard
from tests.support import parse_records, run_dms, wait_until

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")]

LENS = scenes.GroundTruthLens((800, 600), 480, (-0.12, 0.02, 0.001, -0.0005, 0))
MOUNT_DEG = (-7, 4, 2)
MOUNT = rotation.from_vss_deg(*MOUNT_DEG)
# The rendered head rotates by less than the stated target angles, so that the correction has a known gain.
GAIN = 1.25
OFFSET_DEG = 3.0
VIEWPORTS = {"desktop": {"width": 1280, "height": 860}, "phone": {"width": 375, "height": 740}}


@pytest.fixture
def page():
    with sync_api.sync_playwright() as playwright:
        is_root = os.geteuid() == 0
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), chromium_sandbox=not is_root)
        page = browser.new_page(viewport=VIEWPORTS["desktop"])
        errors = []
        requested_hosts = set()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on("request", lambda request: requested_hosts.add(re.search(r"//([^:/]+)", request.url)[1]))
        page.on("dialog", lambda dialog: dialog.accept())
        expect.set_options(timeout=40_000)
        yield page
        browser.close()
    assert errors == []
    assert requested_hosts == {"127.0.0.1"}


def check_layout(page, name):
    """Assert that the page has no horizontal overflow in either viewport, and save screenshots as `name`."""
    for viewport_name, viewport in reversed(VIEWPORTS.items()):
        page.set_viewport_size(viewport)
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
        if directory := os.environ.get("DMS_SCREENSHOTS"):
            page.evaluate("scrollTo(0, 0); document.querySelector('#toast').hidden = true")
            page.screenshot(path=Path(directory) / f"{name}-{viewport_name}.png", full_page=True)


def click_button(page, name):
    page.get_by_role("button", name=name).locator("visible=true").first.click()


def get_live_angles_deg(page):
    return page.request.get(f"{page.url}state").json()["angles_deg"]


def render_head(face, yaw_deg, pitch_deg):
    return scenes.render_rotated_photo(LENS, face, MOUNT.T @ rotation.from_vss_deg(yaw_deg, pitch_deg, 0), 620)


def show_head(page, scene, face, yaw_deg, pitch_deg):
    """Show the head at `yaw_deg` and `pitch_deg` in the vehicle, and wait until the wizard measures the change."""
    previous_deg = get_live_angles_deg(page)
    scene.show(render_head(face, yaw_deg, pitch_deg))

    def has_head_moved():
        current_deg = get_live_angles_deg(page)
        return current_deg and (previous_deg is None or np.abs(np.subtract(current_deg, previous_deg)).max() > 3)

    wait_until(has_head_moved, "the wizard to measure the new head pose")


def test_wizard_in_browser_through_all_steps_saves_accurate_profile(page, tmp_path, front):
    output_path = tmp_path / "cab.yaml"
    video = scenes.write_moving_board_video(tmp_path / "board.avi", LENS, scenes.CHARUCO, 30)

    with serve_wizard(video, output_path) as (process, url):
        page.goto(url)
        expect(page.locator("#hint")).to_have_text("The board is recognised")
        expect(page.locator("#frame")).to_have_js_property("naturalWidth", 800)
        check_layout(page, "1-board")
        page.get_by_role("radio", name="Chessboard").check()
        expect(page.get_by_label("Inner corners across")).to_have_value("9")
        expect(page.locator("#hint")).to_contain_text("This looks like charuco:7x5")
        page.get_by_role("radio", name="ChArUco").check()
        with page.expect_download() as download:
            click_button(page, "Download the board")
        assert download.value.path().read_bytes().startswith(b"%PDF")

        click_button(page, "Next: lens")
        view_count_output = page.locator("#goals output").first
        expect(view_count_output).to_have_text(re.compile(r"^([6-9]|\d\d),"))
        check_layout(page, "2-lens")
        page.reload()
        expect(view_count_output).to_have_text(re.compile(r"^([6-9]|\d\d),"))
        process.kill()
        expect(page.locator("#fault")).to_contain_text("not responding")
        view_count_before_crash = int(view_count_output.text_content().split(",")[0])
    port = re.search(r":(\d+)/", url)[1]

    with serve_wizard(video, output_path, port):
        assert page.request.get(f"{url}state").json()["lens"]["views"] >= view_count_before_crash
        expect(page.locator("#lens-result")).to_contain_text("well determined")
        expect(page.locator("#fault")).to_be_hidden()
        check_layout(page, "2-lens-done")

    forward_board_image = scenes.render_board(LENS, scenes.CHARUCO, scenes.make_forward_board_pose(MOUNT))
    with serve_network_camera(forward_board_image) as scene, serve_wizard(scene.url, output_path, port) as (process, _):
        expect(page.locator("#camera")).to_contain_text("http://127.0.0.1")
        click_button(page, "Next: mount")
        measure_mount(page, scene, front)
        click_button(page, "Next: correction")
        take_samples(page, scene, front)
        click_button(page, "Next: check")
        show_head(page, scene, front, 12, -5)
        expect(page.locator("#assessment")).to_contain_text("Good")
        expect(page.locator("#angles dd").first).to_have_text(re.compile(r"^(1[6-9]|20)° left"))
        click_button(page, "Save the profile")
        expect(page.locator("#saved")).to_contain_text("Saved as")
        check_layout(page, "5-check")
        process.terminate()
        assert process.wait(30) == 0
        assert "hunter2" not in process.stderr.read()

    profile = read_profile(output_path)
    assert profile.camera.matrix[0, 0] == pytest.approx(LENS.focal_px, rel=0.005)
    assert rotation.compute_geodesic_deg(profile.mount.camera_to_vehicle, MOUNT) < 0.7
    assert profile.correction.yaw.gain == pytest.approx(GAIN, abs=0.07)
    assert profile.driver.side == "right"
    assert profile.correction.samples == 20
    assert sorted(path.name for path in tmp_path.iterdir()) == ["board.avi", "cab.yaml", "cab.yaml.wizard.json"]
    assert all(b"hunter2" not in path.read_bytes() for path in tmp_path.iterdir())

    still_path = tmp_path / "head.jpg"
    cv2.imwrite(str(still_path), render_head(front, 12, -5))
    (record,) = parse_records(
        run_dms("run", still_path, "--camera", output_path, "--precision", "fp32", "--jsonl", "-").stdout
    )
    assert record["face"]["vehicle_yaw_deg"] == pytest.approx(GAIN * 12 + OFFSET_DEG, abs=2)
    assert record["face"]["vehicle_pitch_deg"] == pytest.approx(GAIN * -5, abs=2)


def measure_mount(page, scene, face):
    click_button(page, "Measure my head")
    expect(page.locator("#toast")).to_contain_text("Choose left-hand or right-hand drive first")
    page.get_by_role("radio", name="Right-hand drive").check()
    click_button(page, "Measure the board")
    expect(page.locator("#mount-result")).to_contain_text("from the board")
    show_head(page, scene, face, 0, 0)
    click_button(page, "Fit it to the person seated")
    expect(page.locator("#toast")).to_have_text("Driver's region set")
    check_layout(page, "3-mount")
    click_button(page, "Draw it")
    box = page.locator("#stage").bounding_box()
    for x, y, button in ((0.9, 0.95, page.mouse.down), (0.05, 0.05, page.mouse.up)):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=3)
        button()
    expect(page.locator("#region")).to_have_attribute("style", re.compile("left: 5%; top: 5%; width: 85%"))


def take_samples(page, scene, face):
    check_layout(page, "4-correction-empty")
    page.get_by_label("Time to aim").select_option("0")
    for number in range(1, 20):
        yaw_deg, pitch_deg = (float(page.get_by_label(label).input_value()) for label in ("Yaw°", "Pitch°"))
        show_head(page, scene, face, (yaw_deg - OFFSET_DEG) / GAIN, pitch_deg / GAIN)
        click_button(page, f"Take sample {number} of 20")
        expect(page.locator("#sample-list summary")).to_have_text(f"Samples taken: {number}")

    page.get_by_role("radio", name="Cabin target").check()
    for label, text in (("Forward", "60"), ("Left, cm", "-20"), ("Up, cm", "0"), ("Name", "=<b>mirror</b>")):
        page.get_by_label(label).fill(text)
    show_head(page, scene, face, (-18.4 - OFFSET_DEG) / GAIN, 0)
    click_button(page, "Take sample 20 of 20")
    expect(page.locator("#sample-list summary")).to_have_text("Samples taken: 20")
    expect(page.locator("#fit")).to_contain_text("leave-one-out")
    expect(page.locator("#plot")).not_to_have_js_property("naturalWidth", 0)
    check_layout(page, "4-correction")

    page.locator("#sample-list summary").click()
    expect(page.locator("#samples span").last).to_have_text("20. =<b>mirror</b>: 18° right, 0°")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert len(read_samples(download.value.path())) == 20
    assert "'=<b>mirror" in download.value.path().read_text()
