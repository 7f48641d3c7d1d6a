//! `iolens srun`: a Slurm step under the preload, with a helper on each of its nodes.
//!
//! The tasks' command stays as it is. Only srun's options and environment change.

mod container;
mod export;
pub mod helper_step;
mod options;

use std::cell::LazyCell;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, ExitCode};

use anyhow::Result;
use base::console;

use crate::child;
use crate::session::{self, Session, Variables};
use container::Container;
use export::Export;
use helper_step::HelperStep;
use options::Component;

/// The arguments of `iolens srun`.
#[derive(clap::Args)]
pub struct Args {
    /// Print the srun line, and do not run it
    #[arg(long)]
    dry_run: bool,
    /// srun's options, and the command
    #[arg(value_name = "ARGS", required = true)]
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Runs the step, reports its log, and ends as srun did.
pub fn run(args: &Args) -> Result<ExitCode> {
    launch(OsStr::new("srun"), &args.arguments, args.dry_run)
}

/// As [`run`], with the path of `srun`.
pub(crate) fn launch(srun: &OsStr, arguments: &[OsString], mut dry_run: bool) -> Result<ExitCode> {
    let help = LazyCell::new(|| Command::new(srun).arg("--help").output().map(|it| it.stdout));
    let mut components = options::parse(arguments, |name| {
        let shown = [b"--", name, b"="].concat();
        help.as_ref().is_ok_and(|help| help.windows(shown.len()).any(|text| text == shown))
    });
    dry_run |= components[0].remove("dry-run");
    let caller: Variables = env::vars_os().collect();
    let exports = exports(&components, &caller);
    adopt_settings(&exports[0], &caller);
    let session = Session::begin()?;
    let mut changes = Variables::new();
    if !session.settings.disable {
        for (component, export) in components.iter_mut().zip(exports) {
            add_library(component, export, &session, &caller, &mut changes)?;
        }
    }
    if dry_run {
        return print_line(srun, &components, &changes);
    }

    let helper_step =
        (!session.settings.disable).then(|| hire(&mut components, session.run.tag)).flatten();
    let mut command = Command::new(srun);
    command.args(options::words(&components)).envs(changes);
    let status = match child::supervise(command) {
        Ok((_, status)) => status,
        Err(error) => return Ok(child::cannot_run(srun, &error)),
    };
    // Whatever goes wrong from here on, srun's status stands.
    let has_run = helper_step.is_some_and(HelperStep::dismiss);
    let delivered = session.finish();
    session.report(has_run && delivered && status.success(), |_, _| false);
    Ok(child::end_like(status))
}

/// Each component's list. One that has none has that of the component before.
fn exports(components: &[Component], caller: &Variables) -> Vec<Export> {
    let mut current = Export::by_default(caller);
    let of = |component: &Component| {
        current = component.get("export").map_or_else(|| current.clone(), Export::parse);
        current.clone()
    };
    components.iter().map(of).collect()
}

/// Makes the settings that the list gives to the tasks this process's too.
fn adopt_settings(export: &Export, caller: &Variables) {
    for name in export.names().filter(|name| session::is_setting(name)) {
        if let Some(value) = export.value(name, caller) {
            // SAFETY: the command has started no thread.
            unsafe { env::set_var(name, value) };
        }
    }
}

fn add_library(
    component: &mut Component,
    mut export: Export,
    session: &Session,
    caller: &Variables,
    changes: &mut Variables,
) -> Result<()> {
    let (name, container) = (OsStr::new("LD_PRELOAD"), Container::of(component));
    let theirs = export.value(name, caller);
    let mut variables = session.variables();
    match &container {
        // Where the library turns out not to be mounted, naming it would end a musl program.
        Some(Container { may_be_running: true }) if theirs.is_none() => {}
        Some(Container { may_be_running: true }) => {
            variables.push((name.into(), session::other_preloads(&session.library, theirs)));
        }
        _ => variables.push((name.into(), session::preload(&session.library, theirs))),
    }
    if let Some(container) = container {
        container.mount(component, session)?;
        let spool = session.settings.spool_dir.as_deref().map(OsStr::from_bytes);
        variables.extend(spool.map(|spool| ("IOLENS_SPOOL_DIR".into(), spool.into())));
    }
    variables.iter().for_each(|(name, value)| export.set(name, value, caller, changes));
    component.set("export", &export.list());
    Ok(())
}

/// Has srun start the helpers. The step can do without them.
fn hire(components: &mut [Component], tag: u64) -> Option<HelperStep> {
    let theirs = components.iter().find_map(|component| component.get("prolog"));
    let theirs = theirs.map(OsStr::to_owned).or_else(|| env::var_os("SLURM_PROLOG"));
    let helper_step = HelperStep::prepare(tag, theirs.as_deref()).inspect_err(|error| {
        console::warn(format_args!("no helper will run, for want of a temporary folder: {error}"));
    });
    let helper_step = helper_step.ok()?;
    components
        .iter_mut()
        .for_each(|component| component.set("prolog", helper_step.prolog().as_os_str()));
    Some(helper_step)
}

fn print_line(srun: &OsStr, components: &[Component], changes: &Variables) -> Result<ExitCode> {
    let assignments = changes.iter().map(|(name, value)| [&**name, value].join(OsStr::new("=")));
    let start = (!changes.is_empty()).then(|| "env".into()).into_iter().chain(assignments);
    let words = start.chain([srun.into()]).chain(options::words(components));
    let line = text::command_line(&words.map(OsString::into_encoded_bytes).collect::<Vec<_>>());
    console::print(|out| writeln!(out, "{line}"))?;
    Ok(ExitCode::SUCCESS)
}
