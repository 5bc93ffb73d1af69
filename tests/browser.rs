//! Pages in Chromium: Google's shader compiler, on SwiftShader.
#![cfg(feature = "files")]

#[path = "../examples/browser/export.rs"]
mod export;

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use narrowcast::{Scheme, Shape};

const WEBGPU: &[&str] = &["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"];

fn is_root() -> bool {
    Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n")
}

/// Opens `page`, and gives Chromium's log up to the line in which the page says `finished: `.
fn console_of(page: &str, flags: &[&str]) -> String {
    let profile = tempfile::tempdir().unwrap();
    let mut chromium = Command::new("chromium")
        .args(["--headless", "--enable-logging=stderr", "--remote-debugging-port=0"])
        .args(["--no-first-run", "--disable-background-networking", "--disable-component-update"])
        .args(["--disable-quic", "--disable-sync", "--disable-gpu-watchdog"])
        // Chromium refuses to start as root with its sandbox on.
        .args(is_root().then_some("--no-sandbox"))
        .args(flags)
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .arg(page)
        .stderr(Stdio::piped())
        .spawn()
        .expect("install Chromium (on Debian: apt-get install chromium)");
    let (log, (sender, lines)) =
        (BufReader::new(chromium.stderr.take().unwrap()), std::sync::mpsc::channel());
    thread::spawn(move || log.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let mut console = String::new();
    while !console.contains("finished: ")
        && let Ok(line) = lines.recv_timeout(Duration::from_secs(300))
    {
        println!("{line}");
        console += &(line + "\n");
    }
    chromium.kill().unwrap();
    chromium.wait().unwrap();
    console
}

/// Serves `folder` on localhost, as a browser loads no module from a disk. Gives the page's address.
fn serve(folder: &Path) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, folder) = (listener.local_addr().unwrap(), folder.to_owned());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let folder = folder.clone();
            // Chromium opens spare connections, and sends nothing on them.
            thread::spawn(move || respond(&stream, &folder));
        }
    });
    format!("http://{address}/index.html")
}

fn respond(mut stream: &TcpStream, folder: &Path) -> io::Result<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let request: String = lines.take_while(|line| !line.is_empty()).collect();
    let (name, kind) = match request.split(' ').nth(1) {
        Some("/index.html") => ("index.html", "text/html"),
        Some("/checks.js") => ("checks.js", "text/javascript"),
        Some("/checks_bg.wasm") => ("checks_bg.wasm", "application/wasm"),
        _ => return write!(stream, "HTTP/1.0 404 Not Found\r\n\r\n"),
    };
    write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n")?;
    stream.write_all(&fs::read(folder.join(name))?)
}

/// The checks themselves are in tests/web.
#[test]
#[ignore = "needs Chromium and a wasm32 toolchain; .ci/run installs them and runs this"]
fn the_crate_gives_the_cpus_bits() {
    let folder = tempfile::tempdir().unwrap();
    let built = Command::new("scripts/build-web-checks").arg(folder.path()).status().unwrap();
    assert!(built.success());
    let page = serve(folder.path());

    let console = console_of(&page, WEBGPU);
    assert!(console.contains("finished: 37 checks of 12781353 values, 0 failed, on "));
    assert!(console.contains("on unnamed [BrowserWebGpu, software]"));

    let console = console_of(&page, &["--disable-gpu"]);
    assert!(console.contains("finished: error: no GPU adapter was found. Use a browser"));
}

#[test]
#[ignore = "needs Chromium; .ci/run installs it and runs this"]
fn exported_plans_give_the_cpus_bits() {
    let folder = tempfile::tempdir().unwrap();
    export::write_page(folder.path()).unwrap();
    let console = console_of(folder.path().join("index.html").to_str().unwrap(), WEBGPU);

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
