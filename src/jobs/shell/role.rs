//! What a thread is doing for a scheduler, which a shutdown on that thread cannot wait for.

use std::cell::Cell;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Caller,
    Handler,
    /// It is the node's own, even if it is now in a callback or a destructor of the user's.
    Node,
}

thread_local! { pub(super) static ROLE: Cell<Role> = const { Cell::new(Role::Caller) }; }
