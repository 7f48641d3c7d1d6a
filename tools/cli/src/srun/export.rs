//! srun's `--export`: which variables the tasks get, and how to add to them.
//!
//! Its list is split at commas outside quotes, and ends at `NONE`. With `ALL` in it, srun's own
//! environment wins over the values that it gives.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::session::Variables;

/// A list, item by item as it was typed.
#[derive(Clone)]
pub struct Export(Vec<Vec<u8>>);

/// An item's name, and its value if it gives one.
fn split(item: &[u8]) -> (&OsStr, Option<&OsStr>) {
    let item = match item {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner,
        _ => item,
    };
    let mut parts = item.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next())
}

fn lookup<'a>(variables: &'a Variables, name: &OsStr) -> Option<&'a OsStr> {
    variables.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_os_str())
}

impl Export {
    pub fn parse(list: &OsStr) -> Export {
        let (mut single, mut double) = (false, false);
        let items = list.as_bytes().split(|&byte| {
            single ^= byte == b'\'';
            double ^= byte == b'"';
            byte == b',' && !single && !double
        });
        let items = items.take_while(|item| !item.eq_ignore_ascii_case(b"NONE"));
        Export(items.filter(|item| !item.is_empty()).map(<[u8]>::to_vec).collect())
    }

    /// The list that holds where the line has none.
    pub fn by_default(caller: &Variables) -> Export {
        let named = ["SRUN_EXPORT_ENV", "SLURM_EXPORT_ENV"].map(OsStr::new);
        let list = named.iter().find_map(|name| lookup(caller, name));
        Export::parse(list.unwrap_or(OsStr::new("ALL")))
    }

    fn has_all(&self) -> bool {
        self.0.iter().any(|item| item.eq_ignore_ascii_case(b"ALL"))
    }

    /// The names in it.
    pub fn names(&self) -> impl Iterator<Item = &OsStr> {
        self.0.iter().map(|item| split(item).0)
    }

    /// The value that the tasks would get, if srun had the `caller`'s environment.
    pub fn value(&self, name: &OsStr, caller: &Variables) -> Option<OsString> {
        let own = lookup(caller, name);
        let mut items = self.0.iter().rev().map(|item| split(item));
        let listed = items.find_map(|(known, value)| value.or(own).filter(|_| known == name));
        own.filter(|_| self.has_all()).or(listed).map(OsStr::to_owned)
    }

    /// Makes the tasks get `value`. Where the list alone cannot, srun's own environment must have
    /// it too, and it is added to `changes`.
    pub fn set(
        &mut self,
        name: &OsStr,
        value: &OsStr,
        caller: &Variables,
        changes: &mut Variables,
    ) {
        self.0.retain(|item| split(item).0 != name);
        let fits = !value.as_bytes().iter().any(|byte| b",'\"".contains(byte));
        let item = if fits { [name, value].join(OsStr::new("=")) } else { name.into() };
        // First, since an unpaired quote of the user's swallows all that follows it.
        let at = self.0.first().is_some_and(|first| first.eq_ignore_ascii_case(b"ALL"));
        self.0.insert(at.into(), item.into_encoded_bytes());
        let own = lookup(changes, name).or(lookup(caller, name));
        if own != Some(value) && (!fits || (self.has_all() && own.is_some())) {
            changes.retain(|(known, _)| known != name);
            changes.push((name.into(), value.into()));
        }
    }

    /// The option's value.
    pub fn list(&self) -> OsString {
        OsStr::from_bytes(&self.0.join(&b',')).into()
    }
}
