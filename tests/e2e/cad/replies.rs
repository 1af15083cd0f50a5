//! What a request gives.

use super::*;

#[test]
fn by_default_it_gives_a_mesh_and_an_image_in_colour() {
    let Some(bridge) = start("") else { return };
    let reply = bridge.call("POST", "/cad/render").with("code", "color(\"red\") cube(10);").send();
    let (mesh, image) = (read(&reply, "stl"), read(&reply, "png"));
    assert_close(&mesh["volume"], &[1000.0]);
    assert_eq!(image["size"], json!([800, 600]));
    assert!((0.1..0.7).contains(&image["red_share"].as_f64().unwrap()), "{image}");
    let keys = |value: &Value| Vec::from_iter(value.as_object().unwrap().keys().cloned());
    assert_eq!(keys(&reply.body), ["artifacts", "durationMs", "ok", "warnings"]);
    assert_eq!(keys(&reply.body["artifacts"]), ["png", "stl"]);
    assert_eq!((&reply.body["warnings"], job_dirs(&bridge)), (&json!([]), 0));
}

#[test]
fn the_glb_is_the_same_solid_in_metres_with_y_up() {
    let Some(bridge) = start("") else { return };
    let tube =
        "translate([1, 2, 3]) difference() { cube([10, 20, 30]); translate([2, 2, -1]) cube([5, 5, 40]); }";
    let reply = render(&bridge, tube, &["glb", "stl"]).send();
    let (stl, glb) = (read(&reply, "stl"), read(&reply, "glb"));
    assert_close(&stl["bounds"], &[1.0, 2.0, 3.0, 11.0, 22.0, 33.0]);
    assert_close(&glb["bounds"], &[0.001, 0.003, -0.022, 0.011, 0.033, -0.002]);
    assert_close(&glb["volume"], &[5250e-9]);
    assert_eq!((&glb["is_solid"], &glb["faces"]), (&json!(true), &stl["faces"]));

    // Viewers rely on these, and trimesh checks neither.
    let bytes = artifact(&reply, "glb");
    let number_at = |at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize;
    assert_eq!((number_at(8), number_at(12) % 4), (bytes.len(), 0));
    let points = &serde_json::from_slice::<Value>(&bytes[20..20 + number_at(12)]).unwrap()["accessors"][0];
    assert_eq!(json!([points["min"], points["max"]]), glb["bounds"]);
}

#[test]
fn an_image_has_the_size_asked_for_even_of_a_flat_model() {
    let Some(bridge) = start("") else { return };
    let reply =
        render(&bridge, "color(\"red\") text(\"Hé\");", &["png"]).with("imageSize", json!([4096, 900.0]));
    let image = read(&reply.send(), "png");
    assert_eq!(image["size"], json!([4096, 900]));
    assert!(image["red_share"].as_f64().unwrap() > 0.001, "{image}");
}

#[test]
fn a_file_saved_on_windows_renders() {
    let Some(bridge) = start("") else { return };
    let reply = render(&bridge, "\u{feff}// A cube\r\ncube(10);\r\n", &["stl"]).send();
    assert_close(&read(&reply, "stl")["volume"], &[1000.0]);
}

#[test]
fn defines_arrive_as_the_values_that_were_sent() {
    let Some(bridge) = start("") else { return };
    let awkward =
        String::from_iter((1..=0xa1).filter_map(char::from_u32)) + "é\u{2028}\u{feff}😀\\n\\u0041\\";
    for text in [awkward.as_str(), "\"; echo(\"ran\"); x=\"", "1; echo(\"ran\")", "include <x>", "--help", ""]
    {
        let codes = Vec::from_iter(text.chars().map(u32::from));
        let code = format!("text = 0; echo(is_string(text), [for (c = text) ord(c)] == {codes:?}); cube(1);");
        let reply = render(&bridge, &code, &["stl"]).with("defines", json!({ "text": text })).send();
        assert_eq!((lines(&reply, "echoes"), lines(&reply, "warnings")), (vec!["ECHO: true, true"], vec![]));
    }

    let open_comment =
        render(&bridge, "cube(1); /* open", &["stl"]).with("defines", json!({ "a": "*/ echo(42); //" }));
    assert_eq!(open_comment.send().body["echoes"], Value::Null);

    let defines = json!({
        "size": [1, 2.5, 4], "$fn": 7, "tiny": -1.5e-7, "huge": 1e300, "whole": u64::MAX, "_on": true,
        "use": [[], ["a", false]],
    });
    let code = "size = 1; echo($fn, tiny, huge, whole, _on, use); cube(size);";
    let reply = render(&bridge, code, &["stl", "png"]).with("defines", defines).send();
    assert_eq!(
        lines(&reply, "echoes"),
        [r#"ECHO: 7, -1.5e-7, 1e+300, 1.84467e+19, true, [[], ["a", false]]"#]
    );
    assert_close(&read(&reply, "stl")["volume"], &[10.0]);
}

#[test]
fn a_bad_request_is_told_which_field_is_wrong() {
    let bridge = Bridge::start("");
    for (field, value, param, cause) in [
        ("code", json!(null), "code", "OpenSCAD source"),
        ("code", json!(" \n"), "code", "OpenSCAD source"),
        ("code", json!("cube(1);\0sphere(1);"), "code", "U+0000"),
        ("code", json!(7), "code", "expected a string"),
        ("code", json!("x".repeat((4 << 20) + 1)), "code", "4 MiB"),
        ("outputs", json!([]), "outputs", "at least one"),
        ("outputs", json!(["step"]), "outputs[0]", "`stl`, `png`, `glb`"),
        ("imageSize", json!([4097, 1]), "imageSize", "1 to 4096"),
        ("imageSize", json!([1, 0]), "imageSize", "1 to 4096"),
        ("imageSize", json!([1.5, 1]), "imageSize", "whole number"),
        ("imageSize", json!([800]), "imageSize", "[width, height]"),
        ("defines", json!({ "a=1;echo(1);b": 1 }), "defines.a=1;echo(1);b", "a name is made of"),
        ("defines", json!({ "$": 1 }), "defines.$", "a name is made of"),
        ("defines", json!({ "1a": 1 }), "defines.1a", "a name is made of"),
        ("defines", json!({ "module": 1 }), "defines.module", "keywords"),
        ("defines", json!({ "a": [null] }), "defines.a", "must be a string"),
        ("defines", json!({ "a": "\0" }), "defines.a", "U+0000"),
        ("defines", json!({ "a": "x".repeat(64 << 10) }), "defines", "64 KiB"),
    ] {
        let reply = render(&bridge, CUBE, &["stl"]).with(field, value).send();
        assert!(reply.error(400, "invalid_request_error").contains(cause), "{}", reply.text);
        assert_eq!(reply.body["error"]["param"], param);
    }
    bridge.call("POST", "/cad/render").raw_body(CUBE).send().error(400, "invalid_request_error");
}

#[test]
fn it_needs_the_bearer_and_can_be_turned_off() {
    let bridge = Bridge::start("[http]\nbearer = 'sesame'\n[cad]\nenabled = false");
    render(&bridge, CUBE, &["stl"]).send().error(401, "invalid_authentication_error");
    let reply = render(&bridge, CUBE, &["stl"]).header("Authorization", "Bearer sesame").send();
    assert!(reply.error(404, "not_found_error").contains("cad.enabled"));
}

#[test]
fn a_model_that_fails_says_why() {
    let Some(bridge) = start("") else { return };
    let open_mesh = "polyhedron([[0,0,0], [1,0,0], [0,1,0], [0,0,1]], [[0,1,2], [0,1,3]]); cube(0.5);";
    for (code, output, cause) in [
        ("cube(1);\ncube(]);", "stl", "syntax error in file model.scad, line 2"),
        ("cube(]);", "png", "syntax error"),
        ("echo(\"5\\\" pipe\"); square(1);", "glb", "not a 3D object"),
        ("x = 1;", "stl", "is empty"),
        ("scale(1e39) cube(1);", "glb", "check its scale"),
        // OpenSCAD exits 0 on these two.
        ("assert(false, \"too thin\"); cube(1);", "png", "too thin"),
        (open_mesh, "stl", "not closed"),
    ] {
        let reply = render(&bridge, code, &[output]).send();
        assert!(failure(&reply, 422, "invalid_model").contains(cause), "{}", reply.text);
    }
    let misspelt = render(&bridge, "cueb(1);", &["stl"]).send();
    assert!(misspelt.status == 422 && lines(&misspelt, "warnings")[0].contains("unknown module 'cueb'"));
    assert_eq!(
        lines(&render(&bridge, "x = 1;", &["png"]).send(), "warnings"),
        ["the model seems to be empty"]
    );
    assert_eq!(job_dirs(&bridge), 0);
}

#[test]
fn a_models_own_text_is_never_taken_for_an_error_nor_hides_one() {
    let Some(bridge) = start("") else { return };
    // The long one has a line start at each place where a pipe can split it.
    let code =
        r#"echo("5\" pipe\nERROR: a"); cube("\nERROR: b"); echo([for (i = [1:5000]) "\nERROR:"]); cube(1);"#;
    let reply = render(&bridge, code, &["stl", "png"]).with("imageSize", json!([1, 1])).send();
    assert_eq!(reply.status, 200, "{}", reply.text);
    assert_eq!(lines(&reply, "echoes")[..2], ["ECHO: \"5\" pipe", "ERROR: a\""]);
    let reply = render(&bridge, r#"echo("5\" pipe"); assert(false, "real"); cube(1);"#, &["png"]).send();
    assert!(failure(&reply, 422, "invalid_model").contains("real"));
}

#[test]
fn warnings_and_echoes_come_once_and_are_bounded() {
    let Some(bridge) = start("") else { return };
    let code = "echo(\"a\\n  b\"); nothing(); cube(1);";
    let reply = render(&bridge, code, &["stl", "png"]).with("image_size", json!([1, 1])).send();
    assert_eq!(lines(&reply, "echoes"), ["ECHO: \"a", "  b\""]);
    let [unknown_module, unknown_field] = lines(&reply, "warnings")[..] else { panic!("{}", reply.text) };
    assert!(unknown_module.contains("'nothing'") && unknown_field.ends_with("ignored: image_size"));

    let flood =
        "long = [for (i = [1:2000]) i]; for (i = [1:300]) echo(i, long, i + \"x\"); assert(false, \"last\");";
    let reply = render(&bridge, flood, &["stl"]).send();
    assert!(failure(&reply, 422, "invalid_model").contains("last"));
    let echoes = lines(&reply, "echoes");
    assert_eq!((echoes.len(), echoes[100]), (101, "further lines were left out"));
    assert!(echoes[99].starts_with("ECHO: 100, ") && echoes[99].ends_with('…') && reply.text.len() < 250_000);
}
