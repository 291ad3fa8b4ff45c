//! The variables of a heter job, whose dense blocks run in a pipeline of stages.

use serde::Serialize;

use super::RoleKind;
use super::names::{KIND, MAX_TRAINERS, TRAINERS};
use super::vars::{RoleError, Variable, Vars};

const ALL: Variable = Variable {
    name: "PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST",
    wanted: "every heter trainer's host:port, separated by commas",
};
/// paddle-operator's list, which makes one stage.
const ONE_STAGE: Variable = Variable { name: "PADDLE_HETER_ENDPOINTS", ..ALL };
const PREVIOUS: Variable = Variable {
    name: "PADDLE_PREVIOUS_HETER_TRAINER_IP_PORT_LIST",
    wanted: "each host:port of the stage before this one, separated by commas",
};
const NEXT: Variable = Variable {
    name: "PADDLE_NEXT_HETER_TRAINER_IP_PORT_LIST",
    wanted: "each host:port of the stage after this one, separated by commas",
};
const STAGE_ID: Variable = Variable {
    name: "STAGE_ID",
    wanted: "this process's stage: 1 for a trainer, from 2 to STAGE_NUM for a heter trainer",
};
const STAGE_COUNT: Variable =
    Variable { name: "STAGE_NUM", wanted: "the number of stages, the trainers' included" };
const STAGE_SIZES: Variable = Variable {
    name: "PADDLE_STAGE_TRAINERS_NUM",
    wanted: "the number of processes in each of the STAGE_NUM stages, such as [2, 2, 1]",
};
const DEVICE: Variable = Variable { name: "HETER_DEVICE_TYPE", wanted: "cpu, gpu or xpu" };
const GPU: Variable = Variable { name: "FLAGS_selected_gpus", wanted: "a device number" };
const XPU: Variable = Variable { name: "FLAGS_selected_xpus", wanted: "a device number" };

/// A process's place in the pipeline. Servers are in no stage, and get placeholders.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Heter {
    count: usize,
    endpoints: Vec<String>,
    previous: Vec<String>,
    next: Vec<String>,
    stage_id: usize,
    stage_count: usize,
    stage_sizes: Vec<usize>,
    pub(super) device: String,
}

impl Heter {
    /// The list of all heter trainers is in the order of the stages.
    pub(super) fn stages(&self) -> Vec<Vec<String>> {
        let mut endpoints = self.endpoints.iter().cloned();
        self.stage_sizes
            .iter()
            .skip(1)
            .map(|&size| endpoints.by_ref().take(size).collect())
            .collect()
    }
}

/// The variable that lists the heter trainers.
pub(super) fn list(vars: Vars) -> Variable {
    if vars.optional(ALL).is_none() && vars.optional(ONE_STAGE).is_some() { ONE_STAGE } else { ALL }
}

pub(super) fn is_mentioned(vars: Vars) -> bool {
    vars.optional(list(vars)).is_some()
}

pub(super) fn refuse(vars: Vars) -> Result<(), RoleError> {
    if !is_mentioned(vars) {
        return Ok(());
    }
    let list = Variable { wanted: "nothing, or use the cloud role maker", ..list(vars) };
    Err(vars.invalid(list, "the general role maker has no heter trainers"))
}

/// Gives `None` for a job without heter trainers.
pub(super) fn resolve(
    vars: Vars,
    kind: RoleKind,
    trainer_count: usize,
) -> Result<Option<Heter>, RoleError> {
    let endpoints = vars.distinct_endpoints(list(vars))?;
    if endpoints.is_empty() {
        return match (kind, vars.optional(KIND)) {
            (RoleKind::HeterTrainer, Some("HETER")) => {
                let wanted = "every heter trainer's host:port, as TRAINING_ROLE is HETER";
                Err(Variable { wanted, ..ONE_STAGE }.missing())
            }
            (RoleKind::HeterTrainer, _) => Err(ALL.missing()),
            _ => Ok(None),
        };
    }
    let mut heter = Heter {
        count: endpoints.len(),
        endpoints,
        previous: vars.endpoints(PREVIOUS)?,
        next: vars.endpoints(NEXT)?,
        stage_id: 1,
        stage_count: 1,
        stage_sizes: Vec::new(),
        device: "cpu".to_owned(),
    };
    if kind == RoleKind::Server {
        return Ok(Some(heter));
    }
    if list(vars).name == ONE_STAGE.name {
        (heter.stage_count, heter.stage_sizes) = (2, vec![trainer_count, heter.count]);
        if kind == RoleKind::Trainer {
            heter.next = heter.endpoints.clone();
        } else {
            (heter.stage_id, heter.previous) = (2, vars.endpoints(TRAINERS)?);
            heter.device = vars.optional(DEVICE).map_or(Ok(heter.device), |_| device(vars))?;
        }
        return Ok(Some(heter));
    }

    heter.stage_count = vars.number(STAGE_COUNT, 2..=MAX_TRAINERS)?;
    heter.stage_sizes = stage_sizes(vars, heter.stage_count)?;
    if heter.stage_sizes[1..].iter().try_fold(heter.count, |left, &size| left.checked_sub(size))
        != Some(0)
    {
        let problem = format!("{} lists {} heter trainers", ALL.name, heter.count);
        return Err(vars.invalid(STAGE_SIZES, problem));
    }
    if kind == RoleKind::Trainer {
        heter.stage_id = vars.number(STAGE_ID, 1..=1)?;
    } else {
        heter.stage_id = vars.number(STAGE_ID, 2..=heter.stage_count)?;
        heter.device = device(vars)?;
    }
    if heter.stage_id > 1 && heter.previous.is_empty() {
        return Err(PREVIOUS.missing());
    }
    if heter.stage_id < heter.stage_count && heter.next.is_empty() {
        return Err(NEXT.missing());
    }
    Ok(Some(heter))
}

/// Paddle's launcher prints a Python list here, so each run of digits is one number.
fn stage_sizes(vars: Vars, stage_count: usize) -> Result<Vec<usize>, RoleError> {
    let runs = vars.required(STAGE_SIZES)?.split(|c: char| !c.is_ascii_digit());
    let sizes: Result<Vec<usize>, _> = runs.filter(|run| !run.is_empty()).map(str::parse).collect();
    sizes.ok().filter(|sizes| sizes.len() == stage_count && !sizes.contains(&0)).ok_or_else(|| {
        vars.invalid(STAGE_SIZES, format!("that is not {stage_count} numbers above zero"))
    })
}

fn device(vars: Vars) -> Result<String, RoleError> {
    match vars.required(DEVICE)? {
        "cpu" => Ok("cpu".to_owned()),
        "gpu" => Ok(format!("gpu:{}", vars.optional(GPU).unwrap_or("0"))),
        "xpu" => Ok(format!("xpu:{}", vars.optional(XPU).unwrap_or("0"))),
        _ => Err(vars.invalid(DEVICE, "there is no such device")),
    }
}
