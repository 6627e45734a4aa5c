//! The process's picture of the cluster: one watcher task for each kind, and the view that their updates build.

mod overlay_file;
mod view;
mod watcher;
mod watches;

pub use self::overlay_file::OverlayWatch;
pub use self::view::View;
pub use self::watcher::Update;
pub use self::watches::Watches;
