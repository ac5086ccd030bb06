import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from sdpose import InputError
from sdpose.data.meshes import read_mesh

NAMESPACES = (
    'xmlns="http://schemas.microsoft.com/3dmanufacturing/core/2015/02" '
    'xmlns:m="http://schemas.microsoft.com/3dmanufacturing/material/2015/02" '
    'xmlns:p="http://schemas.microsoft.com/3dmanufacturing/production/2015/06"'
)
COLORS = """<basematerials id="7"><base displaycolor="#FF0000"/><base displaycolor="#00FF0080"/></basematerials>
<m:colorgroup id="8"><m:color color="#000000"/><m:color color="#0000FF"/></m:colorgroup>
<m:texture2d id="5" path="/3D/t.png"/>
<m:texture2dgroup id="9" texid="5"><m:tex2coord u="0.5" v="0.5"/></m:texture2dgroup>
<m:multiproperties id="6" pids="7 8"><m:multi pindices="0 1"/></m:multiproperties>"""


def format_object(object_id, size=10, object_attributes="", triangle_attributes=""):
    vertices = "".join(f'<vertex x="{x}" y="{y}" z="0"/>' for x, y in ((0, 0), (size, 0), (0, size)))
    triangles = f'<triangles><triangle v1="0" v2="1" v3="2" {triangle_attributes}/></triangles>'
    return (
        f'<object id="{object_id}" {object_attributes}><mesh><vertices>{vertices}</vertices>{triangles}</mesh></object>'
    )


def write_3mf(directory, resources, items='<item objectid="1"/>', unit="millimeter"):
    model = f'<model unit="{unit}" {NAMESPACES}><resources>{{}}</resources><build>{{}}</build></model>'
    Image.new("RGB", (2, 2), (255, 255, 0)).save(texture := io.BytesIO(), "png")
    with zipfile.ZipFile(directory / "a.3mf", "w") as archive:
        archive.writestr("3D/3dmodel.model", model.format(resources, items))
        archive.writestr("3D/Other.model", model.format(format_object(1, 30), ""))
        archive.writestr("3D/t.png", texture.getvalue())
    return directory / "a.3mf"


@pytest.mark.parametrize(("unit", "size"), [("micron", 25400), ("centimeter", 2.54), ("inch", 1), ("foot", 1 / 12)])
def test_read_mesh_uses_3mf_unit(unit, size, tmp_path):
    assert read_mesh(write_3mf(tmp_path, format_object(1, size), unit=unit)).bounds.max() == pytest.approx(25.4)


@pytest.mark.parametrize(
    ("object_attributes", "triangle_attributes", "expected"),
    [
        ('pid="7" pindex="1"', "", (0, 1, 0)),
        ('pid="7" pindex="1"', 'p1="0"', (1, 0, 0)),
        ('pid="7" pindex="1"', 'pid="8" p1="1" p2="0" p3="1"', [(0, 0, 1), (0, 0, 0), (0, 0, 1)]),
        ("", 'pid="9" p1="0" p2="0" p3="0"', (1, 1, 0)),
        ("", 'pid="6" p1="0"', (0, 0, 1)),
    ],
)
def test_read_mesh_uses_3mf_colors(object_attributes, triangle_attributes, expected, tmp_path):
    mesh = read_mesh(write_3mf(tmp_path, COLORS + format_object(1, 10, object_attributes, triangle_attributes)))
    assert np.allclose(mesh.albedo, expected)


def test_read_mesh_places_3mf_items_from_other_model_files(tmp_path):
    items = '<item objectid="1"/><item objectid="1" p:path="/3D/Other.model" transform="1 0 0 0 1 0 0 0 1 0 0 5"/>'
    mesh = read_mesh(write_3mf(tmp_path, format_object(1), items))
    assert len(mesh.faces) == 2 and np.allclose(mesh.bounds[1], (30, 30, 5))


@pytest.mark.parametrize("reference", ['objectid="2"', 'objectid="1" p:path="/3D/lost.model"'])
def test_read_mesh_rejects_3mf_with_missing_part(reference, tmp_path):
    with pytest.raises(InputError, match="a.3mf.*is missing"):
        read_mesh(write_3mf(tmp_path, format_object(1), f'<item objectid="1"/><item {reference}/>'))
