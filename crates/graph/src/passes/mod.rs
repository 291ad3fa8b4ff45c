//! The distributed optimizer: ordered lists of named passes, and the driver that runs them.

mod server;
mod trainer;

use crate::{GraphError, Mode, Program, Programs, Slice, place_dense};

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
    server: usize,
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
    (main.loss, main.click) = (None, None);
    main.prune(main.output_vars());
    trainer::pull_tables(&mut main)?;
    // Servers send every parameter, also one that only the loss reads.
    let parameters = origin.main.vars_of(crate::VarKind::Parameter);
    main.vars.extend(parameters.map(|(name, def)| (name.clone(), def.clone())));
    let recv = trainer::recv_op(&main, place_dense(&origin.main, servers));
    main.ops_mut().insert(0, recv);
    main.verify()?;
    Ok(main)
}

impl<'a> Context<'a> {
    fn new(origin: &'a Programs, layout: Layout, server: usize) -> Self {
        Self { origin, layout, slices: place_dense(&origin.main, layout.servers), server }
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
