//! What the compiler says about each mistake in `errors/` and `mends/`. A case lists what its error
//! must show in a comment above the wrong line.

use std::fs;
use std::path::Path;

#[test]
#[ignore = "checks the library anew, and pins the words of one version of the compiler"]
fn the_compiler_gives_the_recorded_errors() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("tests/typed/errors/*.rs");
    cases.compile_fail("tests/typed/mends/*.rs");
}

#[test]
fn each_recorded_error_for_a_common_slip_gives_its_mend() {
    let (source, errors) = (include_str!("mends/untyped.rs"), include_str!("mends/untyped.stderr"));
    let mut mends = 0;
    for (at, line) in source.lines().enumerate() {
        let Some((_, mend)) = line.split_once("// Mend: ") else { continue };
        let place = format!("--> tests/typed/mends/untyped.rs:{}:", at + 2);
        let error = errors.split("\nerror").find(|error| error.contains(&place)).expect(&place);
        assert!(error.contains(mend), "expected {mend:?} in: {error}");
        mends += 1;
    }
    assert!(mends >= 10);
}

#[test]
fn each_recorded_error_is_short_and_points_at_the_mistake() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/typed/errors");
    let mut cases = 0;
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().unwrap() != "rs" {
            continue;
        }
        let source = fs::read_to_string(&path).unwrap();
        let error = fs::read_to_string(path.with_extension("stderr")).unwrap();
        let shows =
            |(at, line): (usize, &str)| Some((at, line.split_once("// Shows: ")?.1.to_owned()));
        let (comment, words) = source.lines().enumerate().find_map(shows).unwrap();
        let lines: Vec<_> = error.lines().collect();

        assert!(lines.len() <= 30, "{error}");
        assert_eq!(lines.iter().filter(|line| line.starts_with("error")).count(), 1, "{error}");
        let place = format!("{}:{}:", path.file_name().unwrap().display(), comment + 2);
        assert!(lines[1].contains(&place), "{error}");

        // The op is named, or else it alone is underlined, where several ops share a rule.
        let (op, dims) = words.split_once(' ').unwrap();
        let quotes = |line: &str| line.contains(" | ") || line.contains("-->");
        let is_named = lines.iter().any(|line| !quotes(line) && line.contains(op));
        let underlined = lines[4].find('^').unwrap()..=lines[4].rfind('^').unwrap();
        assert!(is_named || lines[3].get(underlined) == Some(op), "{error}");

        // The shapes are in the very first line.
        let headline = lines[0].replace(", _", "");
        let found: Vec<_> = headline.split(|c: char| !c.is_alphanumeric()).collect();
        assert!(dims.split(' ').all(|dim| found.contains(&dim)), "{error}");
        assert!(
            !["Cons<", "Digits<", "..."].iter().any(|inner| lines[0].contains(inner)),
            "{error}"
        );
        cases += 1;
    }
    assert!(cases >= 25);
}
