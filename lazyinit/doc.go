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
//	err := r.cloud.Use(ctx, func(ctx context.Context, cloud *sdk.Client) error {
//		return cloud.CreateBucket(ctx, req.Name)
//	})
//	if d := lazyinit.RetryAfter(err); d > 0 { // The guard has logged why.
//		return ctrl.Result{RequeueAfter: min(d, time.Minute)}, nil
//	}
//	return ctrl.Result{}, err
//
// The function that makes the client is the builder, and one run of it is a
// build. The client is called the value, since it may be of any type.
//
//	objects that name their own Secrets       package ctrlsource, or NewPool
//	credentials in a Secret or a ConfigMap    package secretsource
//	in a volume, a vault or several places    FromDir, FromFunc, Join
//	a token that expires, or a 401            RenewAt, WithInvalidateOn
//	an account that locks                     Reject
//	a client to close, or to log out          OnClose, OnCloseContext
//	a status condition                        ConditionReason
//
// # Guarantees
//
//   - A caller gets a value that is not nil, or an error. A ready [Guard.Get]
//     allocates nothing.
//   - One build runs at a time, for all callers. Each can leave when its own
//     context ends. A build that times out, or whose credentials change, is
//     cancelled; what it still returns is closed and never handed out.
//   - A source that cannot be read has not changed, so the value stays. Missing
//     credentials drop it, unless [WithKeepLastGood] is set.
//   - A replaced value is closed exactly once, after its last [Guard.Use].
//   - A guard's own error is one line of at most 1 KiB, and never a Kubernetes NotFound.
//   - Failures and panics go to the logger of the call that last started a build.
//     A guard, a [Pool] or a [Keyed] logs five failures a minute after the first
//     five, and counts the rest. [WithObserver] sees them all.
//
// # Pauses
//
// After a failure, callers get its cause at once until a pause ends. Changed
// credentials end the pause, unless a source changes at every read.
//
//	a build fails or panics                  0.5s, doubling up to 30s (WithBackoff)
//	the builder returns Reject               10s, 1m, then 15m (WithRejectionPause)
//	a value is invalidated within a minute   none, 10s, 3m, then 15m
//
// In the last row, the pause counts from the login. It settles at 1m in place of
// 15m if the value had lasted ten seconds, or a Use of it had succeeded. For
// sessions that last less than a minute, use [RenewAt].
//
// So a guard makes at most three rejected logins in three minutes. Failures are
// forgotten three minutes after their last pause.
//
// # Secrets in errors
//
// No eight bytes in a row from a secret value reach the text of an error, the log,
// an observer or a panic handler. That holds for the errors of [Guard.Use] too, and
// for the current credentials and the ones before, as they are or quoted,
// URL-escaped or in base64. A shorter value, or a short setting in a URL or in a
// YAML, JSON, INI or XML file, is hidden where it appears whole. Under six bytes, it
// is hidden only as a word of its own. The names of a file's keys are no secret. To
// keep an address or a user name readable, use [Source.NotSecret].
//
// What was derived from a value, such as a session token, cannot be found. The
// errors that [errors.As] reaches are left as they are. An error's text is cut
// after 32 KiB, where the search ends.
//
// # Limits
//
//   - Go cannot stop a goroutine. A builder that ignores its context outlives
//     [Guard.Close], and while four such builds are running no other is started.
//   - Nothing is retried or renewed in the background. Callers and [Guard.Check]
//     drive both.
//   - Pauses are kept in memory, for each guard or connection. A restart and each
//     further replica start the schedule again.
package lazyinit
