use std::io;

/// A future that resolves on SIGTERM or Ctrl-C, to pass to a consumer's or a relay's `run`.
///
/// From this call on, neither signal ends the process by itself. Call it inside a Tokio runtime.
pub fn shutdown_signal() -> io::Result<impl Future<Output = ()> + Send> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) =
        (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_shutdown()?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// For a program: ends the process `limit` after a shutdown signal, whatever its other threads do.
/// They can all be stuck in writing to a standard error that nobody reads.
pub fn exit_after_signal(limit: std::time::Duration) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let signal = {
        let _inside = runtime.enter();
        shutdown_signal()?
    };
    std::thread::Builder::new().name("deadline".into()).spawn(move || {
        runtime.block_on(signal);
        std::thread::sleep(limit);
        // As at the end of a grace period, what is unfinished is done again later.
        std::process::exit(0)
    })?;
    Ok(())
}
