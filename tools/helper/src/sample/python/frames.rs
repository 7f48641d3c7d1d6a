//! What a Python stack says: the phase that it is in, and the line of the user's own code.

use logfile::{CodeLine, Phase};
use py_spy::Frame;

/// A phase, a part of the path of a library's files, and the functions there that are that phase.
type Entry = (&'static [u8], &'static str, &'static [&'static str]);

/// A stack is in the phase of its outermost frame that is listed here.
#[rustfmt::skip]
const LIBRARIES: &[Entry] = &[
    (Phase::INPUT, "/torch/utils/data/dataloader.py", &["__iter__", "__next__"]),
    (Phase::INPUT, "/torchdata/", &["__iter__", "__next__"]),
    (Phase::INPUT, "/accelerate/data_loader.py", &["__iter__"]),
    (Phase::INPUT, "/transformers/trainer.py", &["get_batch_samples"]),
    (Phase::INPUT, "/datasets/arrow_dataset.py", &["__iter__", "iter", "__getitem__", "__getitems__"]),
    (Phase::INPUT, "/datasets/iterable_dataset.py", &["__iter__", "iter"]),
    (Phase::INPUT, "/tensorflow/python/data/ops/", &["__iter__", "__next__", "get_next"]),
    (Phase::INPUT, "/tensorflow/python/distribute/input_lib.py", &["__next__", "get_next"]),
    (Phase::INPUT, "/grain/", &["__next__"]),
    (Phase::INPUT, "/webdataset/", &["iterator"]),
    (Phase::INPUT, "/nvidia/dali/plugin/", &["__next__"]),

    (Phase::CHECKPOINT, "/torch/serialization.py", &["save"]),
    (Phase::CHECKPOINT, "/torch/distributed/checkpoint/", &["save", "async_save", "save_state_dict"]),
    (Phase::CHECKPOINT, "/safetensors/", &["save", "save_file", "save_model"]),
    (Phase::CHECKPOINT, "/transformers/", &["_save_checkpoint", "save_model", "save_pretrained"]),
    (Phase::CHECKPOINT, "/accelerate/accelerator.py", &["save_state", "save_model"]),
    (Phase::CHECKPOINT, "/diffusers/", &["save_pretrained"]),
    (Phase::CHECKPOINT, "/peft/", &["save_pretrained"]),
    (Phase::CHECKPOINT, "/trainer/trainer.py", &["save_checkpoint"]),
    (Phase::CHECKPOINT, "/deepspeed/", &["save_checkpoint"]),
    (Phase::CHECKPOINT, "/orbax/checkpoint/", &["save", "save_pytree", "wait_until_finished"]),
    (Phase::CHECKPOINT, "/flax/training/checkpoints.py", &["save_checkpoint"]),
    (Phase::CHECKPOINT, "/tensorflow/python/checkpoint/", &["save", "write"]),
    (Phase::CHECKPOINT, "/keras/", &["save_model", "save_weights"]),

    (Phase::MODEL_LOADING, "/torch/serialization.py", &["load"]),
    (Phase::MODEL_LOADING, "/torch/nn/modules/module.py", &["load_state_dict"]),
    (Phase::MODEL_LOADING, "/torch/distributed/checkpoint/", &["load", "load_state_dict"]),
    (Phase::MODEL_LOADING, "/safetensors/", &["load", "load_file", "load_model"]),
    (Phase::MODEL_LOADING, "/transformers/", &["from_pretrained", "_load_from_checkpoint"]),
    (Phase::MODEL_LOADING, "/accelerate/", &["load_state", "load_checkpoint_and_dispatch"]),
    (Phase::MODEL_LOADING, "/diffusers/", &["from_pretrained"]),
    (Phase::MODEL_LOADING, "/peft/", &["from_pretrained"]),
    (Phase::MODEL_LOADING, "/deepspeed/", &["load_checkpoint"]),
    (Phase::MODEL_LOADING, "/orbax/checkpoint/", &["restore", "load_pytree"]),
    (Phase::MODEL_LOADING, "/flax/training/checkpoints.py", &["restore_checkpoint"]),
    (Phase::MODEL_LOADING, "/tensorflow/python/checkpoint/", &["restore", "read"]),
    (Phase::MODEL_LOADING, "/keras/", &["load_model", "load_weights"]),
];

/// The libraries of file formats, whose own work for each piece passes no hook. These count only
/// outside the other phases, and not while they call the user's code.
#[rustfmt::skip]
const FORMATS: &[Entry] = &[
    (Phase::PARQUET, "/pyarrow/parquet/", &["read", "read_table", "read_row_group", "read_row_groups", "write_table"]),
    (Phase::ZARR, "/zarr/", &["__getitem__", "__setitem__"]),
    (Phase::HDF5_OPENING, "/h5py/_hl/files.py", &["__init__", "close"]),
    (Phase::HDF5_OPENING, "/h5py/_hl/group.py", &["__getitem__"]),
];

/// How a hand-written loader waits. Libraries wait like this for all kinds of things, so these
/// count only where the user's code calls them.
const WAITS: &[Entry] = &[
    (Phase::INPUT, "/queue.py", &["get"]),
    (Phase::INPUT, "/multiprocessing/queues.py", &["get"]),
    (Phase::INPUT, "/multiprocessing/connection.py", &["recv", "recv_bytes", "poll", "wait"]),
    (Phase::INPUT, "/multiprocessing/pool.py", &["next", "get", "<genexpr>"]),
    (Phase::INPUT, "/concurrent/futures/_base.py", FUTURES),
    (Phase::INPUT, "/concurrent/futures/process.py", &["_chain_from_iterable_of_lists"]),
];
const FUTURES: &[&str] = &["result", "result_iterator", "as_completed", "wait"];

/// What is kept of a stack.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    /// Its phase, if it is in one.
    pub phase: Option<&'static [u8]>,
    /// The innermost frame of the user's own code.
    pub line: CodeLine,
    /// Whether that is the innermost of all.
    pub is_in_own_code: bool,
}

impl Place {
    /// That of a stack whose innermost frame is first.
    pub fn of(frames: &[Frame]) -> Place {
        let is_typed_in = |it: &Frame| matches!(&*it.filename, "<string>" | "<stdin>");
        let own = frames.iter().position(|frame| is_own(&frame.filename)).or_else(|| {
            // The code of `python -c` has the name that generated code has too, but is outermost.
            let outermost = frames.iter().rev().take_while(|frame| is_typed_in(frame)).count();
            (outermost > 0).then(|| frames.len() - outermost)
        });
        let called = &frames[..own.unwrap_or(frames.len())];
        // A module of the user's that does its work while it is imported is not importing.
        let is_importing = called.iter().any(|it| it.filename.starts_with("<frozen importlib"));
        let phase = (is_importing.then_some(Phase::IMPORTS))
            .or_else(|| frames.iter().rev().find_map(phase_of))
            .or_else(|| listed(WAITS, called.last()?))
            .or_else(|| called.iter().rev().find_map(|frame| listed(FORMATS, frame)));
        let line = own.map(|at| CodeLine {
            file: frames[at].filename.clone().into(),
            number: frames[at].line.max(0) as u32,
        });
        Place { phase, line: line.unwrap_or_default(), is_in_own_code: own == Some(0) }
    }
}

/// The function's name without its class.
fn function(frame: &Frame) -> &str {
    frame.name.rsplit('.').next().unwrap_or_default()
}

fn listed(entries: &[Entry], frame: &Frame) -> Option<&'static [u8]> {
    let fits = |(_, path, functions): &&Entry| {
        functions.contains(&function(frame)) && frame.filename.contains(path)
    };
    entries.iter().find(fits).map(|entry| entry.0)
}

fn phase_of(frame: &Frame) -> Option<&'static [u8]> {
    let has_any = |words: &[&str]| words.iter().any(|word| function(frame).contains(word));
    // `checkpoint` alone is also the name for recomputing activations.
    let saves = has_any(&["checkpoint", "ckpt"]) && has_any(&["save", "write", "dump"]);
    listed(LIBRARIES, frame).or((saves && is_own(&frame.filename)).then_some(Phase::CHECKPOINT))
}

/// Whether code is outside the standard library and the installed packages, and is not generated.
fn is_own(file: &str) -> bool {
    let is_standard = |pair: &[&str]| {
        let version = pair[1].strip_prefix("python");
        pair[0].starts_with("lib") && version.is_some_and(|it| it.starts_with(char::is_numeric))
    };
    let folders: Vec<_> = file.split('/').collect();
    !file.starts_with('<')
        && !folders.iter().any(|name| matches!(*name, "site-packages" | "dist-packages"))
        && !folders.windows(2).any(is_standard)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A stack is `file:function` for each frame, the outermost first. A frame's line is its depth.
    fn place(stack: &str) -> (Option<&'static [u8]>, u32) {
        let frame = |(depth, frame): (i32, &str)| {
            let (file, name) = frame.split_once(':').unwrap();
            let file =
                file.replace("STD", "/usr/lib64/python3.12").replace("IMP", "<frozen importlib");
            Frame {
                name: name.into(),
                filename: file.replace("PKG", "/venv/lib/python3.12/site-packages"),
                module: None,
                short_filename: None,
                line: depth,
                locals: None,
                is_entry: false,
                is_shim_entry: false,
            }
        };
        let mut frames: Vec<_> = (1..).zip(stack.split(' ')).map(frame).collect();
        frames.reverse();
        let place = Place::of(&frames);
        (place.phase, place.line.number)
    }

    #[test]
    fn the_outermost_known_function_names_the_phase_and_the_innermost_own_frame_the_line() {
        let loader = "PKG/torch/utils/data/dataloader.py:_BaseDataLoaderIter.__next__";
        let stack =
            format!("a.py:main {loader} a.py:Set.__getitem__ PKG/torch/serialization.py:load");
        assert_eq!(place(&stack), (Some(Phase::INPUT), 3));
        assert_eq!(place("a.py:f PKG/torch/serialization.py:save"), (Some(Phase::CHECKPOINT), 1));
        assert_eq!(place("a.py:f PKG/torch/utils/checkpoint.py:checkpoint"), (None, 1));
        assert_eq!(place("/me/lib/python/a.py:f <string>:__init__"), (None, 1));
    }

    #[test]
    fn a_module_that_trains_while_it_is_imported_is_not_importing() {
        assert_eq!(place("a.py:<module> IMP:_find_and_load b.py:<module>"), (None, 3));
        let lazily = "a.py:f PKG/torch/serialization.py:save IMP:_find_and_load STD/re.py:<module>";
        assert_eq!(place(lazily), (Some(Phase::IMPORTS), 1));
    }

    #[test]
    fn a_formats_library_is_a_phase_only_where_there_is_no_other() {
        let (read, loader) = ("PKG/zarr/core/array.py:__getitem__", "PKG/grain/a.py:__next__");
        assert_eq!(place(&format!("a.py:f {read}")), (Some(Phase::ZARR), 1));
        assert_eq!(place(&format!("a.py:f {loader} a.py:g {read}")), (Some(Phase::INPUT), 3));
        assert_eq!(place(&format!("a.py:f {read} a.py:codec")), (None, 3));
    }

    #[test]
    fn a_wait_is_for_input_only_where_the_user_asks_for_it() {
        let wait = "STD/concurrent/futures/_base.py:Future.result STD/threading.py:Condition.wait";
        assert_eq!(place(&format!("a.py:f {wait}")), (Some(Phase::INPUT), 1));
        assert_eq!(place(&format!("a.py:f PKG/jax/compiler.py:compile {wait}")), (None, 1));
        assert_eq!(place(&format!("a.py:save_checkpoint {wait}")), (Some(Phase::CHECKPOINT), 1));
    }
}
