//! What the scheduler gave a job, in words and as JSON.

use logfile::Allocation;
use serde_json::{Value, json};
use text::{count, counted};

const WIDTH: usize = 60;

fn short(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text::short_name(text.as_bytes(), WIDTH))
}

/// Its nodes and GPUs, such as `4 nodes (n[01-04]), 16 GPUs`.
fn resources(of: &Allocation) -> Option<String> {
    let amount = |all: u32, of_step: u32, noun, list: Option<String>| {
        let list = list.map_or(String::new(), |list| format!(" ({list})"));
        match (all, of_step) {
            (0, 0) => None,
            (0, _) => Some(format!("{} in this step", counted(of_step.into(), noun))),
            _ if of_step == 0 || of_step == all => Some(counted(all.into(), noun) + &list),
            _ => {
                let (all, own) = (counted(all.into(), noun), count(of_step.into()));
                Some(format!("{all}{list} of which this step had {own}"))
            }
        }
    };
    let nodes = amount(of.nodes, of.step_nodes, "node", short(&of.node_list));
    let parts = [nodes.or(short(&of.node_list)), amount(of.gpus, of.step_gpus, "GPU", None)];
    parts.into_iter().flatten().reduce(|nodes, gpus| format!("{nodes}; {gpus}"))
}

/// What is known of it, each fact with its name.
pub fn facts(of: &Allocation) -> Vec<(&'static str, String)> {
    let facts = [
        ("Name", short(&of.name)),
        ("Account", short(&of.account)),
        ("Partition", short(&of.partition)),
        ("Allocated", resources(of)),
    ];
    facts.into_iter().filter_map(|(name, fact)| Some((name, fact?))).collect()
}

/// The line below the job's id, if anything is known.
pub fn render(of: &Allocation) -> String {
    let fact = |(name, fact): (&str, String)| format!("{} {fact}", name.to_lowercase());
    let facts: Vec<_> = facts(of).into_iter().map(fact).collect();
    if facts.is_empty() { String::new() } else { text::wrap(&" ".repeat(9), &facts.join(", ")) }
}

/// The fields that `job` gets. What the scheduler did not tell is null.
pub fn json(of: &Allocation) -> Value {
    let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let number = |number: u32| (number > 0).then_some(number);
    json!({
        "name": text(&of.name),
        "account": text(&of.account),
        "partition": text(&of.partition),
        "node_list": text(&of.node_list),
        "nodes": number(of.nodes),
        "gpus": number(of.gpus),
        "step_nodes": number(of.step_nodes),
        "step_gpus": number(of.step_gpus),
    })
}
