"""Camera identities, from simulated /dev and /sys trees. No test uses a real camera."""

import pytest

from edge import DmsError
from edge.capture.camera_identity import get_camera_identity
from tests.support import PORTRAIT_CLIP


def add_usb_camera(root, device_index, port, serial=None, interface="00"):
    usb = root / f"sys/devices/xhci-hcd.0/usb1/1-{port}"
    device = usb / f"1-{port}:1.{interface}"
    node = root / f"sys/class/video4linux/video{device_index}"
    contents = {usb / "idVendor": "046d", usb / "idProduct": "0825", usb / "devpath": port, usb / "serial": serial}
    contents |= {device / "bInterfaceNumber": interface, node / "index": "0", root / f"dev/video{device_index}": ""}
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is not None:
            path.write_text(f"{content}\n")
    (node / "device").symlink_to(device)


def test_identity_of_usb_camera_is_independent_of_name_and_port(tmp_path):
    add_usb_camera(tmp_path / "first_boot", 0, "1", "AB12")
    add_usb_camera(root := tmp_path / "second_boot", 2, "3.1", "AB12")
    (root / "dev/v4l/by-id").mkdir(parents=True)
    (root / "dev/v4l/by-id/usb-camera").symlink_to("../../video2")
    names = ["2", "/dev/video2", "/dev/v4l/by-id/usb-camera", "v4l2src device=/dev/video2 ! jpegdec"]
    assert {get_camera_identity(name, root) for name in names} == {get_camera_identity("0", tmp_path / "first_boot")}
    assert get_camera_identity("2", root) == "usb:046d:0825:AB12:00.0"
    with pytest.raises(DmsError, match="no camera at /dev/video0"):
        get_camera_identity("0", root)


@pytest.mark.parametrize("serial", [None, "0001"])
def test_identity_of_identical_cameras_differs_by_port_and_interface(tmp_path, serial):
    for device_index, (port, interface) in enumerate([("1", "00"), ("2", "00"), ("2", "02")]):
        add_usb_camera(tmp_path, device_index, port, serial, interface)
    assert len({get_camera_identity(name, tmp_path) for name in "012"}) == 3
    assert get_camera_identity("0", tmp_path).endswith("@port1:xhci-hcd.0")


@pytest.mark.parametrize(
    ("source", "identity"),
    [
        ("rtsp://cam.example/live", "rtsp://cam.example/live"),
        ("RTSP://admin:hunter2@Cam.Example:554/live/", "rtsp://cam.example/live"),
        ("rtsp://admin:hun@ter/2#&a=1@cam.example/live", "rtsp://cam.example/live"),
        ("rtsp://u:hunter2@cam.example:8554/m?subtype=0&channel=2", "rtsp://cam.example:8554/m?channel=2&subtype=0"),
        ("http://cam.example/video?user=admin&pwd=12&auth=hunter2&src=cab", "http://cam.example/video?src=cab"),
        ("rtsp://cam.example/user=a_password=hunter2_channel=3", "rtsp://cam.example/user=a_password=***?channel=3"),
        ('rtspsrc location="rtsp://cam.example/live" user-pw=hunter2 ! decodebin', "rtsp://cam.example/live"),
        ("nvarguscamerasrc ! nvvidconv", "nvarguscamerasrc:0"),
        ("nvarguscamerasrc sensor_id=1 ! video/x-raw,width=1280 ! nvvidconv", "nvarguscamerasrc:1"),
        ("filesrc location=drive.mp4 ! decodebin", None),
        (str(PORTRAIT_CLIP), None),
    ],
)
def test_identity_of_url_or_pipeline_is_normalized_and_of_recording_is_none(source, identity):
    assert get_camera_identity(source) == identity
