//! Gathers the parts of the page, and fills its template.

use std::hash::{BuildHasher, RandomState};

use analysis::findings::{Finding, findings, with_servers};
use analysis::{Analysis, COSTLIEST};
use askama::Template;
use base::logs::Log;
use darshan::{Origin, TimelineSource};
use logfile::{Kind, Layer};
use serde_json::{Value, json};
use text::{Align, seconds};

use super::about::About;
use super::census::Census;
use super::layers::{self, Panels};
use super::listing::Entries;
use super::moments::Moments;
use super::widgets::{Bars, Prose, Table};
use super::{Figure, account, bins, columns, embed, heat, rpcs, tracks};
use crate::diagnose;
use crate::job_stats::JobStats;
use crate::summary::{self, Block};

/// The most bytes of the scripts' data.
const DATA_ROOM: usize = 4_600_000;
const MOST_STEPS: usize = 20;
const MOST_GPUS: usize = 16;
/// Of the servers' targets, and of the other jobs on them.
const MOST_SHARED: usize = 20;

#[derive(Template)]
#[template(path = "report/html/page.html")]
struct Page {
    nonce: String,
    about: About,
    blind_spot: Option<String>,
    account: Option<Figure>,
    /// Each with what it cost, in words.
    findings: Vec<(String, Finding)>,
    library_time: Option<String>,
    notes: Vec<String>,
    heat: Option<Figure>,
    has_tracks: bool,
    is_time_estimated: bool,
    ranks: Option<Figure>,
    cost: Bars,
    totals: Table,
    layers: Vec<Panels>,
    devices: Vec<(Table, Vec<String>)>,
    steps: Option<(Table, Vec<String>)>,
    has_kernel_counts: bool,
    peers: Option<Table>,
    mapped: Option<(Table, Vec<String>)>,
    targets: Option<Figure>,
    servers: Vec<(Table, Vec<String>)>,
    node: Vec<(&'static str, String)>,
    rpcs: Vec<Table>,
    file_systems: Vec<(Table, Vec<String>)>,
    files: Option<Figure>,
    data: String,
}

/// The page of a log, with the view of Lustre's servers if there is one.
pub fn render(log: &Log, job_stats: Option<&JobStats>) -> askama::Result<String> {
    let profile = &log.profile;
    let analysis = Analysis::of(profile);
    let (mut census, mut entries) = (Census::default(), Entries::default());
    let mut moments = Moments::new(profile);
    for file in analysis::files(profile).filter(|file| file.kind != Kind::EXCLUDED) {
        census.add(&file);
        entries.add(&file);
        moments.add(&file);
    }
    let tracks = tracks::all(profile, &analysis);
    let mut account = account::chart(profile, &analysis);
    let mut ranks = columns::ranks(profile, &analysis);
    let (mut targets, mut files) = (columns::targets(&analysis), entries.finish());
    let take =
        |figure: &mut Option<Figure>| figure.as_mut().map_or(Value::Null, |of| of.json.take());
    let (has_tracks, run_time_s) = (!tracks.is_empty(), seconds(bins::run_time(&profile.job)));
    let mut data = json!({
        "run_time_s": run_time_s,
        "ranks": profile.job.ranks.max(1),
        "account": take(&mut account),
        "moments": moments.finish(profile, &analysis),
        "tracks": tracks,
        "rank_times": take(&mut ranks),
        "targets": take(&mut targets),
        "files": take(&mut files),
    });
    let room = DATA_ROOM.saturating_sub(embed(&data).len());
    let mut heat = heat::maps(profile, &analysis, room);
    data["heat"] = take(&mut heat);
    let servers = job_stats.map(|of| of.compare(profile, &analysis));
    let findings = with_servers(findings(profile, &analysis), servers.as_ref());
    let blocks = servers.iter().flat_map(|of| Block::of_servers(of, MOST_SHARED));
    let page = Page {
        nonce: nonce(),
        about: About::of(log, &analysis),
        blind_spot: analysis.blind_spot(),
        account,
        findings: findings.into_iter().map(|of| (diagnose::stake(&of, &analysis), of)).collect(),
        library_time: analysis.library_time(),
        notes: summary::notes(profile, &analysis, log.origin.as_ref()),
        heat,
        has_tracks,
        is_time_estimated: log.origin.as_ref().is_some_and(is_time_estimated),
        ranks,
        cost: layers::cost(&analysis),
        totals: layers::totals(&analysis),
        layers: layers::panels(&analysis, &census),
        devices: Block::of_devices(&analysis, MOST_GPUS)
            .into_iter()
            .map(table_and_remarks)
            .collect(),
        steps: summary::steps_block(profile, MOST_STEPS).map(table_and_remarks),
        has_kernel_counts: analysis.layers.contains_key(&Layer::KERNEL),
        peers: summary::network_block(&analysis, COSTLIEST - 1).map(|of| table_and_remarks(of).0),
        mapped: summary::mapped_block(&analysis, COSTLIEST - 1).map(table_and_remarks),
        targets,
        servers: blocks.map(table_and_remarks).collect(),
        node: summary::node_lines(profile, &analysis),
        rpcs: rpcs::tables(&analysis),
        file_systems: summary::mount_blocks(profile, &analysis).map(table_and_remarks).collect(),
        files,
        data: embed(&data),
    };
    page.render()
}

fn is_time_estimated(origin: &Origin) -> bool {
    origin.timelines.values().any(|&source| source == TimelineSource::Estimate)
}

fn table_and_remarks(Block { columns, rows, remarks }: Block) -> (Table, Vec<String>) {
    let text_columns =
        columns.iter().rposition(|of| matches!(of.1, Align::Left)).map_or(0, |at| at + 1);
    let headings = columns.into_iter().map(|(heading, _)| heading).collect();
    (Table { headings, text_columns, rows }, remarks)
}

/// A page's policy lets only the elements with this run. It is drawn after the log was written, so
/// nothing in the log can know it.
pub fn nonce() -> String {
    let random = RandomState::new();
    format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1))
}
