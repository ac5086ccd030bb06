from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

from sdpose import InputError
from sdpose.data.meshes import read_mesh

FIXTURES = Path(__file__).parents[1] / "fixtures"
BRICK = trimesh.creation.box((80, 40, 20))
MILLIMETER = "(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.MILLI.,.METRE.))"
INCH = "(CONVERSION_BASED_UNIT('INCH',#2)LENGTH_UNIT()NAMED_UNIT(#3))"


def format_step(scale=1.0, unit=MILLIMETER):
    """`BRICK` as an orange solid of planar faces."""
    entities = []

    def add_entity(text):
        entities.append(f"#{len(entities) + 1}={text};")
        return f"#{len(entities)}"

    def add_vector(kind, values):
        return add_entity(f"{kind}('',({','.join(f'{value:.9f}' for value in values)}))")

    add_entity(f"LENGTH_MEASURE_WITH_UNIT(LENGTH_MEASURE(25.4),{add_entity(MILLIMETER)})")
    add_entity("DIMENSIONAL_EXPONENTS(1.,0.,0.,0.,0.,0.,0.)")
    units = f"{add_entity(unit)},{add_entity('(NAMED_UNIT(*)PLANE_ANGLE_UNIT()SI_UNIT($,.RADIAN.))')}"
    context = add_entity(
        f"(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT(({units}))REPRESENTATION_CONTEXT('',''))"
    )
    points = np.array([add_vector("CARTESIAN_POINT", vertex * scale) for vertex in BRICK.vertices])
    faces = []
    for corners, normal in zip(points[BRICK.faces], BRICK.face_normals, strict=True):
        axes = add_entity(f"AXIS2_PLACEMENT_3D('',{corners[0]},{add_vector('DIRECTION', normal)},$)")
        bound = add_entity(f"FACE_OUTER_BOUND('',{add_entity(f"POLY_LOOP('',({','.join(corners)}))")},.T.)")
        faces.append(add_entity(f"FACE_SURFACE('',({bound}),{add_entity(f"PLANE('',{axes})")},.T.)"))
    solid = add_entity(f"FACETED_BREP('',{add_entity(f"CLOSED_SHELL('',({','.join(faces)}))")})")
    shape = add_entity(f"FACETED_BREP_SHAPE_REPRESENTATION('',({solid}),{context})")
    application = add_entity("APPLICATION_CONTEXT('')")
    definition_context = add_entity(f"PRODUCT_DEFINITION_CONTEXT('part definition',{application},'design')")
    product_chain = [
        f"PRODUCT_CONTEXT('',{application},'mechanical')",
        "PRODUCT('Gehäuse #99999','','',({}))",
        "PRODUCT_DEFINITION_FORMATION('','',{})",
        f"PRODUCT_DEFINITION('','',{{}},{definition_context})",
        "PRODUCT_DEFINITION_SHAPE('','',{})",
        f"SHAPE_DEFINITION_REPRESENTATION({{}},{shape})",
    ]
    style_chain = [
        "COLOUR_RGB('',1.,0.5,0.)",
        "FILL_AREA_STYLE_COLOUR('',{})",
        "FILL_AREA_STYLE('',({}))",
        "SURFACE_STYLE_FILL_AREA({})",
        "SURFACE_SIDE_STYLE('',({}))",
        "SURFACE_STYLE_USAGE(.BOTH.,{})",
        "PRESENTATION_STYLE_ASSIGNMENT(({}))",
        f"STYLED_ITEM('',({{}}),{solid})",
        f"MECHANICAL_DESIGN_GEOMETRIC_PRESENTATION_REPRESENTATION('',({{}}),{context})",
    ]
    for template in product_chain + style_chain:  # each entity refers to the previous one
        add_entity(template.format(f"#{len(entities)}"))
    header = "FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));"
    return "\n".join(
        ["ISO-10303-21;", "HEADER;", header, "ENDSEC;", "DATA;", *entities, "ENDSEC;", "END-ISO-10303-21;\n"]
    )


def format_collada(diffuse, second_node=""):
    return f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><unit meter="0.0254"/><up_axis>Y_UP</up_axis></asset>
<library_images><image id="image"><init_from>a%20b.png</init_from></image></library_images>
<library_effects><effect id="effect"><profile_COMMON>
<newparam sid="surface"><surface type="2D"><init_from>image</init_from></surface></newparam>
<newparam sid="sampler"><sampler2D><source>surface</source></sampler2D></newparam>
<technique sid="common"><lambert><diffuse>{diffuse}</diffuse></lambert></technique></profile_COMMON></effect>
</library_effects>
<library_materials><material id="material"><instance_effect url="#effect"/></material></library_materials>
<library_geometries><geometry id="triangle"><mesh>
<source id="xyz"><float_array id="xyz-values" count="9">0 0 0 1 0 0 0 2 0</float_array>
<technique_common>
<accessor source="#xyz-values" count="3" stride="3"><param name="X"/><param name="Y"/><param name="Z"/></accessor>
</technique_common></source>
<source id="uv"><float_array id="uv-values" count="2">0.5 0.5</float_array>
<technique_common>
<accessor source="#uv-values" count="1" stride="2">
<param name="S"/><param name="T"/></accessor>
</technique_common></source>
<vertices id="vertices"><input semantic="POSITION" source="#xyz"/></vertices>
<triangles count="1" material="slot"><input semantic="VERTEX" source="#vertices" offset="0"/>
<input semantic="TEXCOORD" source="#uv" offset="1"/><p>0 0 1 0 2 0</p></triangles></mesh></geometry>
</library_geometries>
<library_visual_scenes><visual_scene id="scene"><node><instance_light url="#lost"/>
<instance_geometry url="#triangle">
<bind_material><technique_common><instance_material symbol="slot" target="#material"/></technique_common>
</bind_material>
</instance_geometry></node>{second_node}</visual_scene></library_visual_scenes>
<scene><instance_visual_scene url="#scene"/></scene></COLLADA>"""


@pytest.mark.parametrize("name", ["part.3mf", "draco.glb", "gbk.stl"])
def test_read_mesh_loads_exported_box(name):
    mesh = read_mesh(FIXTURES / name)
    assert len(mesh.faces) == 12 and np.allclose(mesh.bounds, BRICK.bounds, atol=0.01)


@pytest.mark.parametrize(
    ("scale", "unit", "units"),
    [(1, MILLIMETER, None), (1, MILLIMETER, "mm"), (1 / 25.4, INCH, None), (1 / 25.4, INCH, "in")],
    ids=["mm", "mm-given", "inch", "inch-given"],
)
def test_read_mesh_uses_step_unit_axes_and_color(scale, unit, units, tmp_path, capfd):
    (tmp_path / "a.STP").write_text(format_step(scale, unit), "cp1252")
    mesh = read_mesh(tmp_path / "a.STP", units)
    assert np.allclose(mesh.bounds, BRICK.bounds, atol=1e-3) and np.allclose(mesh.colors, (1, 0.5, 0), atol=0.01)
    assert not capfd.readouterr().out


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("END-ISO-10303-21;", "", "truncated"),
        ("#7=", "#7000=", "#7 is missing"),
        ("=PLANE(", "=UNKNOWN(", "11 of its 12"),
    ],
)
def test_read_mesh_rejects_damaged_step(old, new, cause, tmp_path):
    (tmp_path / "a.step").write_text(format_step().replace(old, new, 1))
    with pytest.raises(InputError, match=f"a.step.*{cause}"):
        read_mesh(tmp_path / "a.step")


@pytest.mark.parametrize("diffuse", ["<color>0.2 0.4 1 1</color>", '<texture texture="sampler" texcoord="uv"/>'])
def test_read_mesh_uses_collada_unit_and_colors(diffuse, tmp_path):
    Image.new("RGB", (2, 2), (51, 102, 255)).save(tmp_path / "a b.png")
    (tmp_path / "a.dae").write_text(format_collada(diffuse))
    mesh = read_mesh(tmp_path / "a.dae")
    assert np.allclose(mesh.bounds[1], (25.4, 50.8, 0)) and np.allclose(mesh.albedo, (0.2, 0.4, 1))


def test_read_mesh_uses_collada_vertex_colors(tmp_path):
    trimesh.Trimesh(BRICK.vertices, BRICK.faces, vertex_colors=[51, 102, 255]).export(tmp_path / "a.dae")
    assert np.allclose(read_mesh(tmp_path / "a.dae", "mm").colors, (0.2, 0.4, 1))


def test_read_mesh_names_missing_collada_texture_unless_color_is_given(tmp_path):
    (tmp_path / "a.dae").write_text(format_collada('<texture texture="sampler" texcoord="uv"/>'))
    with pytest.raises(InputError, match="a%20b.png"):
        read_mesh(tmp_path / "a.dae")
    assert np.allclose(read_mesh(tmp_path / "a.dae", color="red").colors, (1, 0, 0))


@pytest.mark.parametrize("tag", ["instance_geometry", "instance_node", "instance_controller"])
def test_read_mesh_rejects_collada_with_undecodable_part(tag, tmp_path):
    (tmp_path / "a.dae").write_text(format_collada("<color>1 1 1 1</color>", f'<node><{tag} url="#lost"/></node>'))
    with pytest.raises(InputError, match="a.dae"):
        read_mesh(tmp_path / "a.dae")


def test_read_mesh_reads_every_stl_solid_and_rejects_truncated_one(tmp_path):
    solid = BRICK.export(file_type="stl_ascii").replace("solid", "solid solidworks vertex") + "\n"
    (tmp_path / "a.stl").write_text(2 * solid)
    assert len(read_mesh(tmp_path / "a.stl").faces) == 24
    (tmp_path / "a.stl").write_text(solid + solid[:600])
    with pytest.raises(InputError, match="truncated"):
        read_mesh(tmp_path / "a.stl")


def test_read_mesh_reads_padded_binary_stl(tmp_path):
    (tmp_path / "a.stl").write_bytes(BRICK.export(file_type="stl") + bytes(7))
    assert len(read_mesh(tmp_path / "a.stl").faces) == 12


def test_read_mesh_reads_indented_obj_lines(tmp_path):
    (tmp_path / "a.obj").write_text("v 0 0 0\nv 50 0 0\n  v\t0 50 0\nv 0 0 50\nf 1 2 3\n\tf 1 2 4\n")
    assert len(read_mesh(tmp_path / "a.obj").faces) == 2
