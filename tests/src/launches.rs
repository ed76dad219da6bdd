//! Checks of captures and of `diff`, for the tests with and without a GPU.

use crate::{Run, Sandbox};

const SHAPES: &str = "import glob, sys, numpy
for path in sorted(glob.glob(sys.argv[1] + '/*.before.npy')):
    before, after = numpy.load(path), numpy.load(path.replace('before', 'after'))
    print(before.dtype, before.shape, 'same' if before.tobytes() == after.tobytes() else 'changed')";

impl Sandbox {
    /// Replays a launch, which must have changed something, and gives a line from NumPy for each buffer.
    pub fn assert_replays(&self, python: &str, folder: &str) -> String {
        let replayed = self.gputrace(&format!("replay {folder}")).ok().stdout;
        assert!(replayed.ends_with("the output is the same as the captured one\n"), "{replayed}");
        let shapes = self.command(&[python, "-c", SHAPES, folder]).ok().stdout;
        println!("{folder}: {replayed}{shapes}");
        assert!(shapes.contains("changed"), "{shapes}");
        shapes
    }

    /// The output of a command that must exit with 1.
    pub fn differences(&self, line: &str) -> String {
        let ran = self.gputrace(line).ran();
        assert_eq!(ran.status.code(), Some(1), "{}{}", ran.stdout, ran.stderr);
        println!("{}", ran.stdout);
        ran.stdout
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in {text}");
}
