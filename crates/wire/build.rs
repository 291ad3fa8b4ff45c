fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let schema = protox::compile(["oarlock.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .boxed(".oarlock.Message.body.call")
        .boxed(".oarlock.Message.body.ask")
        .boxed(".oarlock.Hello.state")
        .boxed(".oarlock.Load.state")
        .boxed(".oarlock.Message.body.job_state")
        .boxed(".oarlock.Message.body.forward")
        .codec_path("crate::grpc::FrameCodec")
        .build_transport(false)
        .compile_fds(schema)?;
    Ok(())
}
