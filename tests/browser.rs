//! The example page, in Chromium: Google's shader compiler, on SwiftShader.
#![cfg(feature = "files")]

#[path = "../examples/browser/export.rs"]
mod export;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use narrowcast::{Scheme, Shape};

#[test]
#[ignore = "needs Chromium; .ci/run installs it and runs this"]
fn the_page_gives_the_cpus_bits() {
    let folder = tempfile::tempdir().unwrap();
    export::write_page(folder.path()).unwrap();
    let mut chromium = Command::new("chromium")
        .args([
            "--headless",
            "--no-sandbox",
            "--enable-logging=stderr",
            "--remote-debugging-port=0",
        ])
        .args(["--disable-background-networking", "--disable-gpu-watchdog"])
        .args(["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"])
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
        .arg(folder.path().join("index.html"))
        .stderr(Stdio::piped())
        .spawn()
        .expect("install Chromium (on Debian: apt-get install chromium)");
    let (log, (sender, lines)) =
        (BufReader::new(chromium.stderr.take().unwrap()), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        log.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    let mut console = String::new();
    while !console.contains("finished: ")
        && let Ok(line) = lines.recv_timeout(Duration::from_secs(300))
    {
        console += &(line + "\n");
    }
    chromium.kill().unwrap();
    chromium.wait().unwrap();

    assert!(console.contains("finished: 14 checks, 0 failed"), "{console}");
    let mut typed = [0.1f32, -1.5, 3.0, 5.25, 1e-4];
    narrowcast::fake_quantize_in_place(Scheme::NVFP4, Shape::new(1, 5), &mut typed).unwrap();
    assert!(
        console.contains(&format!(
            "-1.5 0xB {}; 3 0x5 {};",
            f64::from(typed[1]),
            f64::from(typed[2])
        )),
        "{console}"
    );
}
