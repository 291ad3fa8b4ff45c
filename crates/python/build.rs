//! Lets the module load the CUDA libraries that pip installs beside the package.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        for folder in ["cuda_nvrtc", "cublas", "cu13"] {
            println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN/../nvidia/{folder}/lib");
        }
        // The older kind of path also serves those libraries' own loads.
        println!("cargo::rustc-link-arg=-Wl,--disable-new-dtags");
    }
}
