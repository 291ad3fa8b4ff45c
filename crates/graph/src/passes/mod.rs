//! The distributed optimizer: ordered lists of named passes, and the driver that runs them.

mod heter;
mod server;
mod trainer;

use crate::training_only::to_inference_forms;
use crate::{GraphError, Mode, Place, Program, Programs, Slice, place_dense};

/// The cluster that a program is rewritten for.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub mode: Mode,
    pub servers: usize,
    pub trainers: usize,
    /// Threads that each server applies updates on; 0 is all of its cores.
    pub server_threads: usize,
}

/// One role's programs, and what each pass did to reach them.
#[derive(Debug)]
pub struct Rewritten {
    pub programs: Programs,
    pub passes: Vec<PassChange>,
}

#[derive(Debug)]
pub struct PassChange {
    pub name: &'static str,
    pub before: Programs,
    pub after: Programs,
}

/// What a pass may read beside the programs that it edits.
struct Context<'a> {
    origin: &'a Programs,
    layout: Layout,
    slices: Vec<Slice>,
    /// Of the server, or of the heter stage.
    index: usize,
    stages: usize,
}

type Pass = (&'static str, fn(&mut Programs, &Context) -> Result<(), GraphError>);

macro_rules! passes {
    ($($module:ident::$pass:ident),* $(,)?) => {
        &[$((stringify!($pass), $module::$pass)),*]
    };
}

/// Rewrites a minimized program into what every trainer runs.
pub fn trainer_programs(origin: &Programs, layout: Layout) -> Result<Rewritten, GraphError> {
    let passes: &[Pass] = if layout.mode.is_geo() {
        passes![
            trainer::delete_learning_rate_pass,
            trainer::distributed_ops_pass,
            trainer::append_send_ops_pass,
            trainer::fake_init_ops_pass,
            trainer::init_from_server_pass,
        ]
    } else {
        passes![
            trainer::delete_optimizer_pass,
            trainer::distributed_ops_pass,
            trainer::append_send_ops_pass,
            trainer::fake_init_ops_pass,
            trainer::init_from_server_pass,
            trainer::delete_extra_optimizer_state_pass,
        ]
    };
    run(origin.clone(), passes, &Context::new(origin, layout, 0))
}

/// Like [`trainer_programs`], for a job with this many `stages` of heter workers.
pub fn split_trainer_programs(
    origin: &Programs,
    layout: Layout,
    stages: usize,
) -> Result<Rewritten, GraphError> {
    if stages == 0 {
        return trainer_programs(origin, layout);
    }
    let passes: &[Pass] =
        passes![heter::split_trainer_ops_pass, heter::delete_startup_useless_ops_var_pass];
    split(passes, &Context { stages, ..Context::new(origin, layout, 0) })
}

/// Builds what the heter workers of `stage`, counted from 1, run.
pub fn heter_programs(
    origin: &Programs,
    layout: Layout,
    stages: usize,
    stage: usize,
) -> Result<Rewritten, GraphError> {
    let passes: &[Pass] =
        passes![heter::split_heter_worker_ops_pass, heter::delete_startup_useless_ops_var_pass];
    split(passes, &Context { stages, ..Context::new(origin, layout, stage) })
}

fn split(passes: &[Pass], context: &Context) -> Result<Rewritten, GraphError> {
    let mut whole = trainer_programs(context.origin, context.layout)?;
    // A model that does not fit the stages is the user's mistake, not a pass's.
    crate::device::stages_of(whole.programs.main.ops(), context.stages)?;
    let split = run(whole.programs, passes, context)?;
    whole.passes.extend(split.passes);
    Ok(Rewritten { programs: split.programs, passes: whole.passes })
}

/// Builds what server number `server` runs.
pub fn server_programs(
    origin: &Programs,
    layout: Layout,
    server: usize,
) -> Result<Rewritten, GraphError> {
    let serving: &[Pass] =
        passes![server::add_listen_and_serv_pass, server::add_rpc_global_flags_pass];
    let optimizer: &[Pass] = if layout.mode.is_geo() {
        passes![server::add_geo_optimizer_pass]
    } else {
        passes![server::add_optimizer_pass]
    };
    let storage: &[Pass] = passes![
        server::large_scale_sparse_pass,
        server::build_pserver_startup_program_pass,
        server::delete_unused_in_main_pass,
        server::delete_unused_in_startup_pass,
    ];
    run(
        Programs::default(),
        &[serving, optimizer, storage].concat(),
        &Context::new(origin, layout, server),
    )
}

/// The forward ops that the outputs need, reading their weights from `servers` servers. Testing
/// runs it on the cluster, and a saved model holds the one for a single server.
pub fn inference_program(origin: &Programs, servers: usize) -> Result<Program, GraphError> {
    let mut main = origin.main.clone();
    main.ops_mut().retain(|op| !trainer::is_update(op));
    to_inference_forms(&mut main);
    forward_program(main, origin.main.output_vars(), &origin.main, servers)
}

/// The ops of `main` that `roots` need, reading the weights of `origin`'s servers.
pub(crate) fn forward_program(
    mut main: Program,
    roots: Vec<String>,
    origin: &Program,
    servers: usize,
) -> Result<Program, GraphError> {
    (main.loss, main.click) = (None, None);
    main.prune(roots);
    main.ops_mut().iter_mut().for_each(|op| op.place = Place::Bound);
    trainer::pull_tables(&mut main)?;
    // Servers send every parameter, also one that only the loss reads.
    let parameters = origin.vars_of(crate::VarKind::Parameter);
    main.vars.extend(parameters.map(|(name, def)| (name.clone(), def.clone())));
    let recv = trainer::recv_op(&main, place_dense(origin, servers));
    main.ops_mut().insert(0, recv);
    main.verify()?;
    Ok(main)
}

impl<'a> Context<'a> {
    fn new(origin: &'a Programs, layout: Layout, index: usize) -> Self {
        Self { origin, layout, slices: place_dense(&origin.main, layout.servers), index, stages: 0 }
    }
}

fn run(
    mut programs: Programs,
    passes: &[Pass],
    context: &Context,
) -> Result<Rewritten, GraphError> {
    let mut changes = Vec::new();
    for &(name, pass) in passes {
        let before = programs.clone();
        pass(&mut programs, context)
            .and_then(|()| programs.main.verify())
            .and_then(|()| programs.startup.verify())
            .map_err(|cause| GraphError::Pass { pass: name, cause: Box::new(cause) })?;
        changes.push(PassChange { name, before, after: programs.clone() });
    }
    Ok(Rewritten { programs, passes: changes })
}
