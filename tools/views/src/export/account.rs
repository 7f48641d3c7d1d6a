//! The time account as columns, and the table that has it over time.

use std::slice;

use analysis::time::{self, Account, Part};
use logfile::{Rank, WallTime};

use super::schema::{Columns, Moment, Seconds, Table};
use crate::time::OF_WORKERS;

impl<R: 'static> Columns<R> {
    /// A column for each figure of an account. They are null in a row that has none.
    pub fn account(mut self, of: fn(&R) -> Option<&Account>) -> Self {
        for part in Part::ALL {
            let name = format!("{}_s", part.key());
            self = self.column(&name, move |row| Some(Seconds(of(row)?.parts[part])));
        }
        for (part, _) in OF_WORKERS {
            let name = format!("workers_{}_s", part.key());
            self = self.column(&name, move |row| Some(Seconds(of(row)?.workers[part])));
        }
        self.column("unexplained_s", move |row| Some(Seconds(of(row)?.unexplained())))
            .column("sampled_s", move |row| Some(Seconds(of(row)?.sampled)))
    }
}

pub fn over_time() -> Table {
    Columns::<(Rank, WallTime, Account)>::new()
        .column("rank", |(rank, ..)| *rank)
        .column("start_s", |(_, start, _)| Moment(*start))
        .column("width_s", |(.., account)| Seconds(account.total))
        .account(|(.., account)| Some(account))
        .rows(|log, emit| {
            time::ranks(&log.profile).try_for_each(|of| {
                of.stretches.iter().try_for_each(|stretch| {
                    emit(&(of.rank.rank, stretch.start, Account::of(slice::from_ref(stretch))))
                })
            })
        })
}
