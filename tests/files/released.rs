//! Files that a release wrote, from `scripts/checkpoints/fixtures.py`. They must always open.

use narrowcast::files::Checkpoint;

use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/written-by-0.1.0");

#[test]
fn what_the_first_release_wrote_gives_the_same_values() {
    for (written, stem, tensors) in
        [("schemes.safetensors", "schemes", 11), ("folder", "folder", 2)]
    {
        let (dir, input) = (Scratch::new(), format!("{FIXTURES}/{written}"));
        let opened = Checkpoint::open(&input).unwrap();
        assert_eq!(opened.tensors().iter().filter(|tensor| tensor.is_quantized()).count(), tensors);
        dir.convert(&input, "out.safetensors", &to("f32")).unwrap();
        let found = dir.load("out.safetensors");
        assert!(found == dir.load(&format!("{FIXTURES}/{stem}.values.safetensors")), "{written}");
        // The release's own reading could be wrong too, so it must be near what was quantized.
        for (name, source) in dir.load(&format!("{FIXTURES}/{stem}.source.safetensors")) {
            let pairs = source.floats().into_iter().zip(found[&name].floats());
            let (error, size) =
                pairs.fold((0.0, 0.0), |(e, s), (a, b)| (e + (a - b).powi(2), s + a * a));
            assert!((error / size).sqrt() < 0.15, "{name}");
        }
    }
}
