"""Train the built-in policy `learned` again, and write its two files into a folder."""

import argparse
from pathlib import Path

from wayside.learning.imitation.training import Course, imitate, save

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m wayside.learning.imitation", description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    save(folder, imitate(Course()), Course())
