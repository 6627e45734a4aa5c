//! A projected volume, updated in the way that the kubelet does it.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::process::Folder;

pub struct Volume {
    pub(super) mount_path: String,
    pub(super) folder: Folder,
    generation: Cell<u32>,
}

impl Volume {
    pub fn at(mount_path: &str) -> Self {
        Self { mount_path: mount_path.into(), folder: Folder::new(), generation: Cell::new(0) }
    }

    /// Replaces all files at once. Each is a link through `..data`, which is switched to a new folder.
    pub fn project(&self, files: &[(&str, &str)]) {
        self.try_project(files).unwrap_or_else(|error| panic!("cannot write the volume {}: {error}", self.mount_path));
    }

    fn try_project(&self, files: &[(&str, &str)]) -> std::io::Result<()> {
        let root = self.folder.path();
        let earlier = self.generation.replace(self.generation.get() + 1);
        let data = format!("..{}", self.generation.get());
        fs::create_dir(root.join(&data))?;
        for folder in [root, &root.join(&data)] {
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        for (name, text) in files {
            let file = self.folder.write(&format!("{data}/{name}"), text);
            fs::set_permissions(file, Permissions::from_mode(0o644))?;
            if !root.join(name).is_symlink() {
                symlink(format!("..data/{name}"), root.join(name))?;
            }
        }
        symlink(&data, root.join("..data_tmp"))?;
        fs::rename(root.join("..data_tmp"), root.join("..data"))?;
        if earlier > 0 { fs::remove_dir_all(root.join(format!("..{earlier}"))) } else { Ok(()) }
    }
}
