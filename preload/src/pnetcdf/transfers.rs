//! The calls that read and write variables. Their bytes are those in the file, whatever type the
//! buffer has. Arguments are read only after PnetCDF has accepted them.

use core::ffi::c_int;
use core::ptr::with_exposed_provenance as pointer;

use interpose::Intercepted;
use logfile::{Counter, Shape};
use recorder::calls::handle::Effect;
use sys::clock::{Span, Ticks};

use super::call::{library_of, timed};
use super::function::{Form, Function};
use super::handles::{OpenFile, Variable};
use super::library::SUCCESS;

/// `NC_ERANGE`: some values did not fit their type, and all were moved nevertheless.
const OUT_OF_RANGE: c_int = -60;

/// The handler of every [`Function`].
pub fn transfer(call: &Intercepted<'_>) -> usize {
    let known = library_of(call)
        .and_then(|library| library.function.zip(OpenFile::get(library, call.words[0] as c_int)));
    let Some((function, file)) = known else { return call.real() };
    let (id, has_one) = (call.words[1] as c_int, function.spelling.is_some());
    let variable = has_one.then(|| file.known_variable(id)).flatten();
    let record = variable.map_or(file.record, |variable| variable.record);
    timed(call, function.direction.into(), Some(record), |done| {
        // A list is given up at the first such variable.
        if done.status != SUCCESS && !(done.status == OUT_OF_RANGE && has_one) {
            return record.count(done.span, Effect::Failed(Some(function.direction)));
        }
        // SAFETY: the function has accepted these arguments.
        unsafe {
            if has_one {
                let variable = variable.or_else(|| file.variable(id))?;
                count(function, file, variable, &call.words[2..], done.span)
            } else {
                count_each(function, file, call, done.span)
            }
        }
    })
}

/// Counts a call of `mput` or `mget`, whose arguments are lists with an entry for each variable.
/// Each variable is charged an equal part of the time.
///
/// # Safety
/// The function must have accepted the call.
unsafe fn count_each(
    function: Function,
    file: OpenFile,
    call: &Intercepted<'_>,
    span: Span,
) -> Option<()> {
    let variables = usize::try_from(call.words[1] as c_int).ok()?;
    let edge = |n: usize| {
        Ticks(span.start.0 + (u128::from(span.ticks()) * n as u128 / variables as u128) as u64)
    };
    for n in 0..variables {
        // SAFETY: each list that is not null has an entry for each variable.
        unsafe {
            // Of the starts, the counts and the strides, as far as the form has them.
            let selection = [0, 1, 2].map(|at| match call.words[3 + at] {
                list @ 1.. if at < function.form.arguments() => entry(list, n),
                _ => 0,
            });
            let variable = file.variable(entry(call.words[2], n))?;
            let (function, span) = (
                Function { is_flexible: false, ..function },
                Span { start: edge(n), end: edge(n + 1) },
            );
            count(function, file, variable, &selection, span);
        }
    }
    Some(())
}

/// Counts a transfer. `arguments` are those that follow the variable's id.
///
/// # Safety
/// The function must have accepted them.
unsafe fn count(
    function: Function,
    file: OpenFile,
    variable: Variable,
    arguments: &[usize],
    span: Span,
) -> Option<()> {
    let record = variable.record;
    // SAFETY: the caller's promise.
    let shape = unsafe { selected(function, file, variable, arguments) }.unwrap_or_else(|| {
        record.add(&[(Counter::UnconfirmedTransfers, 1)]);
        Shape::default()
    });
    if function.is_nonblocking() {
        file.request(function.direction, shape.bytes);
    }
    if shape.bytes > 0 {
        record.selected(&shape);
    }
    function.spelling.inspect(|&spelling| record.add(&[(spelling, 1)]));
    record.count(
        span,
        Effect::Transferred(function.direction, shape.bytes, Some(function.mode), None),
    )
}

/// The bytes that a call selected, with their lengths and strides if its form has those.
///
/// # Safety
/// As for [`count`].
unsafe fn selected(
    Function { form, is_flexible, .. }: Function,
    file: OpenFile,
    Variable { description: like, .. }: Variable,
    arguments: &[usize],
) -> Option<Shape> {
    let (datatypes, mut shape) = (file.library.datatypes.as_ref(), Shape::default());
    // With a buffer of no elements, PnetCDF returns before it looks at the selection.
    if is_flexible
        && let [_, 0, buffer_type, ..] = arguments[form.arguments()..]
        && !datatypes?.is_null(buffer_type)
    {
        return Some(shape);
    }
    // SAFETY: counts and strides have an entry for each dimension, and null stands for ones.
    let along = |list: usize, at| if list == 0 { 1 } else { unsafe { entry::<u64>(list, at) } };
    let block =
        |counts| (0..like.dimensions).map(|at| along(counts, at)).fold(1, u64::saturating_mul);
    let elements = match form {
        Form::Whole => match like.unlimited {
            Some(dimension) => {
                like.elements.saturating_mul(file.library.length(file.id, dimension)?)
            }
            None => like.elements,
        },
        Form::Element => 1,
        Form::Block | Form::Strided | Form::Mapped => {
            let last = like.dimensions.saturating_sub(Shape::DIMENSIONS)..like.dimensions;
            for (place, at) in last.enumerate() {
                shape.lengths[place] = along(arguments[1], at);
                shape.strides[place] =
                    if form == Form::Block { 0 } else { along(arguments[2], at) };
            }
            block(arguments[1])
        }
        Form::List => {
            let (blocks, counts) = (usize::try_from(arguments[0] as c_int).ok()?, arguments[2]);
            let has_counts = counts != 0 && like.dimensions > 0;
            // SAFETY: the list has an entry for each block.
            let counts_of = |n| if has_counts { unsafe { entry(counts, n) } } else { 0 };
            (0..blocks).map(|n| block(counts_of(n))).fold(0, u64::saturating_add)
        }
        Form::Datatype => {
            // SAFETY: PnetCDF has asked MPI about this datatype, unless it is the null one.
            let bytes = unsafe { datatypes?.size(arguments[0]) }?;
            return Some(Shape { bytes, ..shape });
        }
    };
    Some(Shape { bytes: elements.saturating_mul(like.element_size), ..shape })
}

/// # Safety
/// `list` must be the address of more than `at` values of `T`.
unsafe fn entry<T>(list: usize, at: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { pointer::<T>(list).add(at).read_unaligned() }
}
