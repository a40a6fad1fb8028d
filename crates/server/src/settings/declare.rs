//! The macro that turns the table into the `Settings` struct and its rows.

/// A row is `name: Type = "default", reader, [flags], aliases;`. Inert rows are kept as text, so
/// they have no type.
macro_rules! table {
    (
        live { $(
            $(#[$doc:meta])*
            $field:ident: $type:ty = $default:literal, $read:expr
            $(, [$($flag:ident),*] $(, $alias:literal)*)?;
        )* }
        inert { $(
            $inert:ident = $inert_default:literal, $check:expr
            $(, [$($inert_flag:ident),*] $(, $inert_alias:literal)*)?;
        )* }
    ) => {
        /// The value of every setting. It has no `Debug`, because it holds passwords.
        #[derive(Clone)]
        pub struct Settings {
            $($(#[$doc])* pub $field: $type,)*
            pub config_file: Option<ConfigFile>,
            /// The `user` lines, in order.
            pub users: Vec<UserLine>,
            /// The `rename-command` lines, in order and in lower case. An empty new name removes
            /// the command.
            pub renamed_commands: Vec<(String, String)>,
            /// The inert settings that were given, by field name.
            pub(super) inert: BTreeMap<&'static str, Vec<u8>>,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self {
                    $($field: $read($default.as_bytes()).expect("a default is valid"),)*
                    config_file: None,
                    users: Vec::new(),
                    renamed_commands: Vec::new(),
                    inert: BTreeMap::new(),
                }
            }
        }

        pub(super) fn rows() -> Vec<Setting> {
            vec![
                $(Setting {
                    name: stringify!($field).replace('_', "-"),
                    aliases: &[$($($alias),*)?],
                    #[cfg(test)]
                    default: $default,
                    flags: vec![$($(Flag::$flag),*)?],
                    store: |settings, text| $read(text).map(|value| settings.$field = value),
                    show: |settings| settings.$field.show(),
                },)*
                $(Setting {
                    name: stringify!($inert).replace('_', "-"),
                    aliases: &[$($($inert_alias),*)?],
                    #[cfg(test)]
                    default: $inert_default,
                    flags: vec![Flag::Inert, $($(Flag::$inert_flag),*)?],
                    store: |settings, text| {
                        settings.inert.insert(stringify!($inert), $check(text)?.show());
                        Ok(())
                    },
                    show: |settings| {
                        let given = settings.inert.get(stringify!($inert));
                        given.map_or($inert_default.as_bytes(), Vec::as_slice).to_vec()
                    },
                },)*
            ]
        }
    };
}
pub(super) use table;
