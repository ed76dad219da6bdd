//! libgputrace.so.
//!
//! A call enters through an export or a thunk ([`route`]), which knows where it would have gone
//! untraced. [`call`] forwards it there, [`capture`] turns it into a record, and the thread's
//! [`sink`]s keep or print that. [`hooks`] add what is particular to a few calls, and
//! keep track of [`builds`] and [`kernels`]. [`objects`] knows what is alive, and [`stacks`] who made it.
//! [`pending`] knows what is running, and [`failures`] what has gone wrong, for which [`causes`] finds reasons.
//! [`effort`] knows what each call has the device do, and [`timing`] how long that takes.
//!
//! State is never destroyed: drivers are called from exit handlers and thread-local destructors.

mod arch;
mod buffers;
mod builds;
mod call;
mod capture;
mod causes;
mod clock;
mod driver;
mod effort;
mod exit;
mod failures;
mod guard;
mod heap;
mod hooks;
mod kernels;
mod objects;
mod pending;
mod process;
mod requests;
mod room;
mod route;
mod shared;
mod sink;
mod stacks;
mod startup;
mod thread;
mod timing;
mod tracer;
