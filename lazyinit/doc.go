// Package lazyinit builds a controller's client when it is first needed, and
// again when its credentials change or expire. Keep a [Guard] in place of the
// client, and ask it in every Reconcile:
//
//	r.cloud = lazyinit.NewFrom(lazyinit.FromDir("/etc/cloud", 10*time.Second),
//		func(ctx context.Context, creds lazyinit.Credentials) (*sdk.Client, error) {
//			token, err := creds.Text("token")
//			if err != nil {
//				return nil, err
//			}
//			return sdk.Login(ctx, token)
//		}) // Call r.cloud.Close at shutdown.
//
//	cloud, err := r.cloud.Get(ctx)
//	if d := lazyinit.RetryAfter(err); d > 0 { // The guard has logged why.
//		return ctrl.Result{RequeueAfter: min(d, time.Minute)}, nil
//	} else if err != nil {
//		return ctrl.Result{}, err
//	}
//	return ctrl.Result{}, cloud.CreateBucket(ctx, req.Name)
//
// The function that makes the client is the builder, and one run of it is a
// build. The client is called the value, since it may be of any type.
//
//	credentials in a Secret or a ConfigMap    package secretsource
//	in a volume, a vault or several places    FromDir, FromFunc, Join
//	objects that name their own credentials   NewPool, package ctrlsource
//	objects reconciled after a rotation       NewPool, package ctrlsource
//	a token that expires, or a 401            RenewAt, WithInvalidateOn
//	an account that locks                     Reject, WithBrake
//	a client to close, or to log out          OnClose, OnCloseContext
//	a status condition                        ConditionReason
//
// # Guarantees
//
//   - A caller gets a value that is not nil, or an error. A ready [Guard.Get]
//     takes no lock and allocates nothing.
//   - One build runs at a time, for all callers. Each can leave when its own
//     context ends. A build that times out, or whose credentials change, is
//     cancelled; what it still returns is closed and never handed out.
//   - A failure, a panic included, is retried. Callers get the cause at once
//     during a pause, and the first call after it builds again.
//   - Once the value has been asked for, changed credentials are tried at once,
//     whatever the pause. Equal content rebuilds nothing.
//   - A source that cannot be read has not changed, so the value stays. Missing
//     credentials drop it, unless [WithKeepLastGood] is set.
//   - A replaced value is closed exactly once, after its last [Guard.Use].
//   - An error is one line of at most 1 KiB, and never a Kubernetes NotFound.
//   - Failures are logged: a build's to the logger of the call that started it,
//     others to klog. A guard, a [Pool] or a [Keyed] writes five lines a minute
//     after the first five, and counts the rest. Panics are reported as by package
//     safe. [WithObserver] sees everything.
//
// # Secrets in errors
//
// No eight bytes in a row from a secret value reach an error's text, the log, an
// observer or a panic handler. That holds for the current credentials and the
// ones before, as they are or quoted, URL-escaped or in base64. A shorter value,
// or a short setting in a value that is a file, is hidden where it appears whole;
// under six bytes, only as a word of its own. To keep an address or a user name
// readable, use [Source.NotSecret].
//
// What was derived from a value, such as a session token, cannot be found. The
// errors that [errors.As] reaches, and those of a [Guard.Use] callback, are left
// as they are. A panic's value that is no string, error or number cannot be
// checked, so only its type is kept.
//
// # Limits
//
//   - Go cannot stop a goroutine. A builder that ignores its context outlives
//     [Guard.Close], and while four such builds are running no other is started.
//   - Nothing is retried or renewed in the background. Callers and [Guard.Check]
//     drive both.
//   - Pauses are kept in memory. A restart and each further replica cost one more
//     login with rejected credentials.
package lazyinit
