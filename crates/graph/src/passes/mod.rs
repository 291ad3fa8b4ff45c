//! The distributed optimizer: ordered lists of named passes, and the driver that runs them.

mod context;
mod fusion;
mod heter;
mod server;
mod trainer;

use self::context::Context;
pub use self::context::Layout;
use self::fusion::Results;
use crate::training_only::to_inference_forms;
use crate::{GraphError, Place, Program, Programs, VarKind, place_dense};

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

/// Runs lists of passes, and verifies the programs after each. By default it leaves none out.
#[derive(Debug, Clone, Copy, Default)]
pub struct PassDriver {
    left_out: Option<&'static str>,
}

type Pass<C> = (&'static str, fn(&mut Programs, &C) -> Result<(), GraphError>);
type Outcome = Result<Rewritten, GraphError>;

macro_rules! passes {
    ($($module:ident::$pass:ident),* $(,)?) => {
        &[$((stringify!($pass), $module::$pass)),*]
    };
}

/// Rewrites a minimized program into what every trainer runs.
pub fn trainer_programs(origin: &Programs, layout: Layout) -> Outcome {
    split_trainer_programs(origin, layout, 0)
}

/// Like [`trainer_programs`], for a job with this many `stages` of heter workers.
pub fn split_trainer_programs(origin: &Programs, layout: Layout, stages: usize) -> Outcome {
    PassDriver::default().trainer(origin, layout, stages)
}

/// Builds what the heter workers of `stage`, counted from 1, run.
pub fn heter_programs(origin: &Programs, layout: Layout, stages: usize, stage: usize) -> Outcome {
    PassDriver::default().heter_worker(origin, layout, stages, stage)
}

/// Builds what server number `server` runs.
pub fn server_programs(origin: &Programs, layout: Layout, server: usize) -> Outcome {
    PassDriver::default().server(origin, layout, server)
}

impl PassDriver {
    /// Skips the pass of this name, which shows what that pass is for.
    pub fn without(pass: &'static str) -> Self {
        Self { left_out: Some(pass) }
    }

    /// As [`split_trainer_programs`].
    pub fn trainer(self, origin: &Programs, layout: Layout, stages: usize) -> Outcome {
        let context = Context { stages, ..Context::new(origin, layout, 0) };
        let passes: &[Pass<Context>] =
            passes![heter::split_trainer_ops_pass, heter::delete_startup_useless_ops_var_pass];
        if stages == 0 { self.whole_trainer(&context) } else { self.split(passes, &context) }
    }

    /// As [`heter_programs`].
    pub fn heter_worker(
        self,
        origin: &Programs,
        layout: Layout,
        stages: usize,
        stage: usize,
    ) -> Outcome {
        let passes: &[Pass<Context>] =
            passes![heter::split_heter_worker_ops_pass, heter::delete_startup_useless_ops_var_pass];
        self.split(passes, &Context { stages, ..Context::new(origin, layout, stage) })
    }

    /// As [`server_programs`].
    pub fn server(self, origin: &Programs, layout: Layout, server: usize) -> Outcome {
        let serving: &[Pass<Context>] =
            passes![server::add_listen_and_serv_pass, server::add_rpc_global_flags_pass];
        let optimizer: &[Pass<Context>] = if layout.mode.is_geo() {
            passes![server::add_geo_optimizer_pass]
        } else {
            passes![server::add_optimizer_pass]
        };
        let storage: &[Pass<Context>] = passes![
            server::large_scale_sparse_pass,
            server::build_pserver_startup_program_pass,
            server::delete_unused_in_main_pass,
            server::delete_unused_in_startup_pass,
        ];
        let passes = [serving, optimizer, storage].concat();
        self.run(Programs::default(), &passes, &Context::new(origin, layout, server))
    }

    /// Rewrites the forward ops that `roots` and `fetch` need, and drops the others. `fetch` changes
    /// nothing about how the roots are computed.
    pub(crate) fn forward(
        self,
        mut programs: Programs,
        roots: &[String],
        fetch: &[String],
    ) -> Outcome {
        programs.main.prune([roots, fetch].concat());
        programs.startup.keep_startup_of(&programs.main);
        let passes: &[Pass<Results>] = passes![fusion::fuse_ops_pass];
        self.run(programs, passes, &Results { roots, fetch })
    }

    fn whole_trainer(self, context: &Context) -> Outcome {
        let passes: &[Pass<Context>] = if context.layout.mode.is_geo() {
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
        self.run(context.origin.clone(), passes, context)
    }

    fn split<'a>(self, passes: &[Pass<Context<'a>>], context: &Context<'a>) -> Outcome {
        let mut whole = self.whole_trainer(context)?;
        // A model that does not fit the stages is the user's mistake, not a pass's.
        heter::stages_of(whole.programs.main.ops(), context.stages)?;
        let split = self.run(whole.programs, passes, context)?;
        whole.passes.extend(split.passes);
        Ok(Rewritten { programs: split.programs, passes: whole.passes })
    }

    fn run<C>(self, mut programs: Programs, passes: &[Pass<C>], context: &C) -> Outcome {
        let mut changes = Vec::new();
        for &(name, pass) in passes.iter().filter(|(name, _)| Some(*name) != self.left_out) {
            let before = programs.clone();
            pass(&mut programs, context)
                .and_then(|()| programs.main.verify())
                .and_then(|()| programs.startup.verify())
                .map_err(|cause| GraphError::Pass { pass: name, cause: Box::new(cause) })?;
            changes.push(PassChange { name, before, after: programs.clone() });
        }
        Ok(Rewritten { programs, passes: changes })
    }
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
    main.ops_mut().iter_mut().for_each(|op| op.place = Place::Bound);
    let programs = Programs { main, startup: Program::default() };
    let mut main = PassDriver::default().forward(programs, &roots, &[])?.programs.main;
    trainer::pull_tables(&mut main)?;
    // Servers send every parameter, also one that only the loss reads.
    let parameters = origin.vars_of(VarKind::Parameter);
    main.vars.extend(parameters.map(|(name, def)| (name.clone(), def.clone())));
    let recv = trainer::recv_op(&main, place_dense(origin, servers));
    main.ops_mut().insert(0, recv);
    main.verify()?;
    Ok(main)
}
