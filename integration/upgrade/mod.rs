//! A released podward runs an application, and the podward under test takes it over.

mod application;
mod private_containerd;
mod scenarios;

/// `scripts/test` builds each release that a module here is named after.
macro_rules! upgrades {
    ($($module:ident),+) => {$(
        mod $module {
            upgrades!(@tests $module:
                nothing_restarts_until_a_later_reboot,
                a_reboot_can_be_the_upgrade,
                only_what_was_really_edited_is_replaced
            );

            #[test]
            fn pods_on_the_private_containerd_outlast_its_restart() {
                crate::harness::on_bare_node(|node| {
                    node.install_release(stringify!($module).trim_start_matches("from_"));
                    super::private_containerd::restart_it_after_the_upgrade(node);
                });
            }
        }
    )+};
    (@tests $module:ident: $($test:ident),+) => {$(
        #[test]
        fn $test() {
            crate::harness::on_node(|node| {
                node.install_release(stringify!($module).trim_start_matches("from_"));
                super::scenarios::$test(node);
            });
        }
    )+};
}

upgrades!(from_d60d24b);
