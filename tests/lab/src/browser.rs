//! Headless Chromium, driven through ChromeDriver. Both must be on `PATH`.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Request;
use serde_json::{Value, json};

use crate::host::Port;
use crate::process::{Folder, Process};
use crate::programs::search;
use crate::web::Client;
use crate::{ControlPlane, output_of};

pub struct Browser {
    client: Client,
    session: String,
    _driver: Process,
    _port: Port,
    _folder: Arc<Folder>,
}

impl Browser {
    /// Starts a browser, whose log is kept with the control plane's.
    pub fn start(control_plane: &ControlPlane) -> Self {
        let find = |name| search("PATH", name).unwrap_or_else(|| panic!("{name} is not on PATH; install it"));
        let (port, folder) = (Port::reserve(), control_plane.folder.clone());
        let mut command = Command::new(find("chromedriver"));
        let driver = Process::spawn("chromedriver", command.arg(format!("--port={}", port.address.port())), &folder);
        // It listens on 127.0.0.1 alone.
        let client = Client::new(&format!("http://127.0.0.1:{}", port.address.port()), Vec::new());
        driver.until("ChromeDriver answers", || client.get("/status").is_ok());

        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --disable-dev-shm-usage \
                     --hide-scrollbars";
        let mut arguments = Vec::from_iter(quiet.split_whitespace());
        arguments.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*");
        // As root it does not start otherwise.
        arguments.extend((output_of(Command::new("id").arg("-u")).trim() == "0").then_some("--no-sandbox"));
        let options = json!({"goog:chromeOptions": {"binary": find("chromium"), "args": arguments}});
        let mut browser = Self { client, session: "/session".into(), _driver: driver, _port: port, _folder: folder };
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": options}}));
        browser.session = format!("/session/{}", session["sessionId"].as_str().expect("a session has an id"));
        browser
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    pub fn open_file(&self, path: &Path) {
        self.open(&format!("file://{}", path.display()));
    }

    /// Makes the window as wide as a screen of this many CSS pixels, and chooses its colour scheme.
    pub fn emulate(&self, width: u32, is_dark: bool) {
        let metrics = json!({"width": width, "height": 740, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
        let scheme = json!({"name": "prefers-color-scheme", "value": if is_dark { "dark" } else { "light" }});
        self.devtools("Emulation.setEmulatedMedia", json!({"features": [scheme]}));
    }

    /// Saves a picture of the whole page as `NAME.png`, if `TIDELINE_LAB_SCREENSHOTS` names a folder for it.
    pub fn save_screenshot(&self, name: &str) {
        let Some(folder) = std::env::var_os("TIDELINE_LAB_SCREENSHOTS") else { return };
        let mut page = self.devtools("Page.getLayoutMetrics", json!({}))["cssContentSize"].take();
        page["scale"] = 1.into();
        let picture = self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": page}));
        let png = BASE64_STANDARD.decode(picture["data"].as_str().unwrap_or_default()).expect("a picture is base64");
        std::fs::write(Path::new(&folder).join(format!("{name}.png")), png).expect("the folder takes the picture");
    }

    /// The value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Returns the page's text as it is rendered, which leaves out what is folded away.
    pub fn text(&self) -> String {
        self.evaluate("document.body.innerText").as_str().unwrap_or_default().to_owned()
    }

    pub fn click(&self, xpath: &str) {
        self.post(&format!("/element/{}/click", self.find(xpath)), json!({}));
    }

    pub fn type_into(&self, xpath: &str, text: &str) {
        let element = self.find(xpath);
        self.post(&format!("/element/{element}/clear"), json!({}));
        self.post(&format!("/element/{element}/value"), json!({"text": text}));
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    fn find(&self, xpath: &str) -> String {
        let element = self.post("/element", json!({"using": "xpath", "value": xpath}));
        element.as_object().and_then(|it| it.values().next()?.as_str()).expect("an element has an id").to_owned()
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let request = Request::post(format!("{}{path}", self.session)).body(body.to_string().into_bytes());
        let reply = self.client.send(request.expect("the path is valid")).expect("ChromeDriver answers");
        assert!(reply.status.is_success(), "{path}: {}", reply.body);
        reply.json()["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = Request::delete(&self.session).body(Vec::new()).map(|request| self.client.send(request));
    }
}
