//! LUSTRE's records as the model's layouts. Darshan has one for each rank, and the model one for
//! each file.

use std::collections::BTreeMap;

use anyhow::Result;
use logfile::{Component, Layout, Table};

use super::names::{NameId, NameOrder, Places};
use crate::decode::{Archive, Striping};
use crate::layout::LUSTRE_PATTERNS;
use crate::units::known;

/// Layouts that have no names yet.
pub struct Layouts(BTreeMap<NameId, Layout>);

pub fn read(archive: &Archive, names: &mut NameOrder) -> Result<Layouts> {
    let mut layouts = BTreeMap::<NameId, Layout>::new();
    for entry in archive.stripings() {
        let entry = entry?;
        let layout = Layout { name: Vec::new(), components: components(&entry.body) };
        if !layout.components.is_empty() {
            layouts.entry(names.intern(entry.id)?).or_default().merge(&layout);
        }
    }
    Ok(Layouts(layouts))
}

fn components(striping: &Striping) -> Vec<Component> {
    let all = striping.components.iter().zip(striping.targets_by_component());
    let component = |((fields, pool), targets): (&([i64; 7], Vec<u8>), &[i64])| {
        let [size, _, pattern, flags, start, end, mirror] = *fields;
        let listed = LUSTRE_PATTERNS.iter().find(|(darshan, ..)| *darshan == pattern);
        Component {
            start: known(start.cast_unsigned()),
            end: end.try_into().unwrap_or(u64::MAX),
            stripe_size: known(size.cast_unsigned()),
            // The first version has no pattern, and is from a time when there was only one.
            pattern: listed.unwrap_or(&LUSTRE_PATTERNS[0]).1,
            flags: flags.try_into().unwrap_or(0),
            mirror: mirror.try_into().unwrap_or(0),
            pool: text::escape(pool),
            targets: targets.iter().filter_map(|&target| target.try_into().ok()).collect(),
        }
    };
    all.map(component).collect()
}

impl Layouts {
    pub fn table(self, names: &NameOrder, places: &Places) -> Table<Layout> {
        let mut sorted = BTreeMap::<u32, Layout>::new();
        for (name, layout) in self.0 {
            let named = || Layout { name: names.get(name).to_vec(), components: Vec::new() };
            sorted.entry(places.of(name)).or_insert_with(named).merge(&layout);
        }
        sorted.into_values().collect()
    }
}
