"""Times `dms-calibrate intrinsics` on rendered 1080p views: python -m tests.calibration.timing"""

import resource
import tempfile
import time
from pathlib import Path

from tests.calibration.scenes import CHARUCO, CHESSBOARD, FULL_HD, render_directory
from tests.support import run_calibrate


def get_child_cpu_time_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    for board in (CHESSBOARD, CHARUCO):
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = render_directory(Path(temporary_directory), FULL_HD, board, 300)
            for view_count in (300, 30):
                for index in range(view_count, 300):
                    (directory / f"view{index}.jpg").unlink()
                start_s = time.perf_counter()
                start_cpu_s = get_child_cpu_time_s()
                run_calibrate(
                    "intrinsics", directory, "--board", board.name, "--out", directory / "cab.yaml", check=True
                )
                wall_s = time.perf_counter() - start_s
                cpu_s = get_child_cpu_time_s() - start_cpu_s
                print(f"{board.name}, {view_count} views: {wall_s:.1f} s, {cpu_s:.1f} s of processor time", flush=True)


if __name__ == "__main__":
    main()
