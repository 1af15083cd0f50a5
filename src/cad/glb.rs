//! Writes a mesh as binary glTF 2.0.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::stl::{Point, Triangle};

const MILLIMETRES_PER_METRE: f32 = 1000.0;

// glTF names these by OpenGL's numbers.
const FLOAT: u32 = 5126;
const UNSIGNED_INT: u32 = 5125;
const ARRAY_BUFFER: u32 = 34962;
const ELEMENT_ARRAY_BUFFER: u32 = 34963;

/// `triangles` has OpenSCAD's coordinates. It must not be empty, nor come near the format's limit of 4 GB.
pub fn encode(triangles: &[Triangle]) -> Vec<u8> {
    let (points, indices) = index_vertices(triangles);
    let mut buffer = Vec::from_iter(points.as_flattened().iter().flat_map(|number| number.to_le_bytes()));
    buffer.extend(indices.iter().flat_map(|index| index.to_le_bytes()));
    let mut description = describe(&points, &indices).to_string().into_bytes();
    description.resize(description.len().next_multiple_of(4), b' ');

    let chunks = [(b"JSON", description), (b"BIN\0", buffer)];
    let length = 12 + chunks.iter().map(|(_, data)| 8 + data.len()).sum::<usize>();
    let mut glb = [*b"glTF", 2u32.to_le_bytes(), (length as u32).to_le_bytes()].concat();
    for (kind, data) in chunks {
        glb.extend((data.len() as u32).to_le_bytes());
        glb.extend(kind);
        glb.extend(data);
    }
    glb
}

/// From millimetres with Z up to metres with Y up. It is a rotation, so faces still point outwards.
fn to_gltf_space([x, y, z]: Point) -> Point {
    // Adding zero turns -0 into 0, so that equal points have equal bits.
    [x, z, -y].map(|number| number / MILLIMETRES_PER_METRE + 0.0)
}

fn index_vertices(triangles: &[Triangle]) -> (Vec<Point>, Vec<u32>) {
    let (mut points, mut index_of) = (Vec::new(), HashMap::new());
    let indices = Vec::from_iter(triangles.as_flattened().iter().map(|corner| {
        let point = to_gltf_space(*corner);
        *index_of.entry(point.map(f32::to_bits)).or_insert_with(|| {
            points.push(point);
            points.len() as u32 - 1
        })
    }));
    (points, indices)
}

/// With no normals given, glTF has a viewer shade each face flat, which keeps edges sharp.
fn describe(points: &[Point], indices: &[u32]) -> Value {
    let bound =
        |pick: fn(f32, f32) -> f32| [0, 1, 2].map(|axis| points.iter().map(|point| point[axis]).reduce(pick));
    let (point_bytes, index_bytes) = (size_of_val(points), size_of_val(indices));
    json!({
        "asset": { "version": "2.0", "generator": env!("CARGO_PKG_NAME") },
        "scene": 0,
        "scenes": [{ "nodes": [0] }],
        "nodes": [{ "mesh": 0 }],
        "meshes": [{ "primitives": [{ "attributes": { "POSITION": 0 }, "indices": 1, "material": 0 }] }],
        // The default material is a metal, which looks black in a scene with nothing to reflect.
        "materials": [{ "pbrMetallicRoughness": { "baseColorFactor": [0.8, 0.8, 0.8, 1.0], "metallicFactor": 0.0 } }],
        "accessors": [
            {
                "bufferView": 0, "componentType": FLOAT, "type": "VEC3", "count": points.len(),
                "min": bound(f32::min), "max": bound(f32::max),
            },
            { "bufferView": 1, "componentType": UNSIGNED_INT, "type": "SCALAR", "count": indices.len() },
        ],
        "bufferViews": [
            { "buffer": 0, "byteLength": point_bytes, "target": ARRAY_BUFFER },
            { "buffer": 0, "byteOffset": point_bytes, "byteLength": index_bytes, "target": ELEMENT_ARRAY_BUFFER },
        ],
        "buffers": [{ "byteLength": point_bytes + index_bytes }],
    })
}
