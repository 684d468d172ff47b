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
// The function that makes the client is called the builder, and one run of it is a
// build. The client is called the value, since it may be of any type.
//
// # What to use
//
//	credentials in a Secret or a ConfigMap      package secretsource
//	in a volume, a vault or several places      FromDir, FromFunc, Join
//	objects that name their own Secrets         package ctrlsource
//	the same, with client-go                    NewPool, Pool.Notify, Pool.Release
//	one client for each tenant or cluster       NewKeyed, Keyed.Forget, WithIdleExpiry
//	a token that expires                        RenewAt
//	a call that gets a 401                      WithInvalidateOn, Guard.Invalidate
//	an account that locks after bad logins      Reject
//	a client that must be closed or log out     OnClose, OnCloseContext
//	a status condition                          ConditionReason
//
// # Guarantees
//
//   - A caller gets a value that is not nil, or an error. If the value is ready,
//     [Guard.Get] allocates nothing.
//   - One build runs at a time, and all callers share it. A caller stops waiting when
//     its own context ends.
//   - A build is cancelled if it times out or its credentials change. If it still
//     returns a value, that value is closed and never handed out.
//   - If the source cannot be read, the guard keeps its value. If the credentials are
//     missing, it drops the value, unless [WithKeepLastGood] is set.
//   - A replaced value is closed exactly once, after its last [Guard.Use].
//   - A guard's own error is one line of at most 1 KiB, and never a Kubernetes NotFound.
//   - Failures and panics go to the logger of the call that last started a build.
//     A guard, a [Pool] or a [Keyed] logs the first five failures, and then five a
//     minute. It counts the rest. [WithObserver] sees every failure.
//
// # Pauses
//
// After a failure the guard pauses, and callers get the failure at once. A change of
// the credentials ends the pause, unless the source differs at every read.
//
//	a build fails or panics                  0.5s, doubling up to 30s (WithBackoff)
//	the builder returns Reject               10s, 1m, then 15m (WithRejectionPause)
//	a value is invalidated within a minute   none, 10s, 3m, then 15m (Guard.Invalidate)
//
// A guard therefore makes at most three rejected logins in three minutes. It forgets
// its failures three minutes after the last pause has ended.
//
// # Secrets in errors
//
// A guard hides its current and its previous credentials in errors, in the log, and
// from observers and panic handlers. That includes the errors of a [Guard.Use]
// callback. It finds a secret as it is, quoted, URL-escaped or in base64.
//
//   - No eight consecutive bytes of a secret value are shown.
//   - A shorter value is hidden where it appears whole. So is a short setting in a
//     URL, or in a YAML, JSON, INI or XML file. One of under six bytes is hidden only
//     where it is a word of its own.
//   - The names of a file's keys stay readable. To keep an address or a user name
//     readable too, use [Source.NotSecret].
//   - What was derived from a secret, such as a session token, cannot be found.
//   - The wrapped errors that [errors.As] reaches are not changed.
//   - Only 32 KiB of an error's text are searched, and the rest is cut off.
//
// # Limits
//
//   - Go cannot stop a goroutine. A builder that ignores its context outlives
//     [Guard.Close]. While four such builds are running, no other is started.
//   - Nothing is retried or renewed in the background. A call of the guard, such as
//     [Guard.Check], starts a retry or a renewal that is due.
//   - Pauses are kept in memory, for each guard or connection. After a restart, and
//     in each further replica, the schedule starts again.
package lazyinit
