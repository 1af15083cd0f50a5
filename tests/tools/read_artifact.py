"""Prints what trimesh or Pillow finds in a render's artifact, as JSON.

Usage: read_artifact.py FILE
"""

import json
import sys
from pathlib import Path


def describe_image(path: Path) -> dict[str, object]:
    from PIL import Image

    image = Image.open(path, formats=["PNG"]).convert("RGB")
    colours = image.getcolors(image.width * image.height)
    red = sum(count for count, (r, g, b) in colours if r > 2 * max(g, b))
    return {"size": image.size, "red_share": red / (image.width * image.height)}


def describe_mesh(path: Path) -> dict[str, object]:
    import trimesh

    # An STL repeats its corners. A GLB must hold together as it is.
    mesh = trimesh.load_mesh(path, process=path.suffix == ".stl")
    return {
        "bounds": mesh.bounds.tolist(),
        "volume": mesh.volume,
        "faces": len(mesh.faces),
        "is_solid": bool(mesh.is_volume),
    }


if __name__ == "__main__":
    artifact = Path(sys.argv[1])
    describe = describe_image if artifact.suffix == ".png" else describe_mesh
    print(json.dumps(describe(artifact)))
