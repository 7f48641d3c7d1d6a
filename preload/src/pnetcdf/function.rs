//! What the name of a function that reads or writes variables says of it. The names have the form
//! `ncmpi_VERB_varFORM[_TYPE][_all]`, as in `ncmpi_put_vara_float_all`.

use logfile::Counter::{self, *};
use logfile::Direction::{self, Read, Write};

/// How a function's arguments select elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// `var`: all of them.
    Whole,
    /// `var1`: one.
    Element,
    /// `vara`: a block, by its start and its counts.
    Block,
    /// `vars`: the same, with strides.
    Strided,
    /// `varm`: the same, with a map of the memory.
    Mapped,
    /// `varn`: a list of blocks.
    List,
    /// `vard`: by an MPI datatype.
    Datatype,
}

impl Form {
    /// How many arguments the selection takes, between the variable's id and the buffer.
    pub fn arguments(self) -> usize {
        match self {
            Form::Whole => 0,
            Form::Element | Form::Datatype => 1,
            Form::Block => 2,
            Form::Strided | Form::List => 3,
            Form::Mapped => 4,
        }
    }
}

/// A function that reads or writes variables.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Function {
    pub direction: Direction,
    pub form: Form,
    /// The counter of its independent, collective or non-blocking calls.
    pub mode: Counter,
    /// The counter of its verb and form. `mput` and `mget`, which take lists of variables, have
    /// none.
    pub spelling: Option<Counter>,
    /// Whether a count and an MPI datatype follow its buffer.
    pub is_flexible: bool,
}

impl Function {
    /// The function with this name, if it is one of these.
    pub fn named(name: &[u8]) -> Option<Function> {
        let mut words = name.strip_prefix(b"ncmpi_")?.split(|&byte| byte == b'_').peekable();
        let (verb, form) = (words.next()?, words.next()?.strip_prefix(b"var")?);
        let is_flexible = words.next_if(|word| is_type(word)).is_none();
        let is_collective = words.next_if(|&word| word == b"all").is_some();
        let form = match form {
            b"" => Form::Whole,
            b"1" => Form::Element,
            b"a" => Form::Block,
            b"s" => Form::Strided,
            b"m" => Form::Mapped,
            b"n" => Form::List,
            b"d" if is_flexible => Form::Datatype,
            _ => return None,
        };
        let (direction, is_blocking, spellings): (_, _, &[Counter]) = match verb {
            b"put" => {
                (Write, true, &[PutVar, PutVar1, PutVara, PutVars, PutVarm, PutVarn, PutVard])
            }
            b"get" => (Read, true, &[GetVar, GetVar1, GetVara, GetVars, GetVarm, GetVarn, GetVard]),
            b"iput" => (Write, false, &[IputVar, IputVar1, IputVara, IputVars, IputVarm, IputVarn]),
            b"iget" => (Read, false, &[IgetVar, IgetVar1, IgetVara, IgetVars, IgetVarm, IgetVarn]),
            b"bput" => (Write, false, &[BputVar, BputVar1, BputVara, BputVars, BputVarm, BputVarn]),
            b"mput" => (Write, true, &[]),
            b"mget" => (Read, true, &[]),
            _ => return None,
        };
        let spelling = match (spellings, form) {
            ([], Form::List | Form::Datatype) => return None,
            ([], _) => None,
            _ => Some(*spellings.get(form as usize)?),
        };
        let mode = match (is_blocking, is_collective) {
            (true, true) => direction.pick(CollectiveReads, CollectiveWrites),
            (true, false) => direction.pick(IndependentReads, IndependentWrites),
            (false, false) => direction.pick(NonblockingReads, NonblockingWrites),
            (false, true) => return None,
        };
        words.next().is_none().then_some(Function { direction, form, mode, spelling, is_flexible })
    }

    /// How many arguments it takes. All have a file, a variable and a buffer. `mput` and `mget`
    /// also have the length of their lists, and a non-blocking one has a request.
    pub fn arguments(self) -> usize {
        let has_another = self.spelling.is_none() || self.is_nonblocking();
        3 + self.form.arguments() + 2 * usize::from(self.is_flexible) + usize::from(has_another)
    }

    /// Whether it only posts a request, which a wait carries out.
    pub fn is_nonblocking(self) -> bool {
        matches!(self.mode, NonblockingReads | NonblockingWrites)
    }
}

fn is_type(word: &[u8]) -> bool {
    matches!(word, b"text" | b"schar" | b"uchar" | b"long" | b"float" | b"double")
        || matches!(word.strip_prefix(b"u").unwrap_or(word), b"short" | b"int" | b"longlong")
}
