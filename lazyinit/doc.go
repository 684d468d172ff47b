// Package lazyinit gives a controller a usable client, or the true reason why
// there is none, through late, bad and rotating credentials.
//
// The usual guards fail it. [sync.OnceValues] keeps its first error for ever,
// [sync.Once] hands out nil after a panic, a mutex ignores deadlines and turns 50
// callers into 50 logins, and singleflight lets a stale build win.
//
// Keep a [Guard] in place of the client, so that no path can go around it:
//
//	cloud := lazyinit.NewFrom(lazyinit.FromDir("/etc/cloud", 10*time.Second),
//		func(ctx context.Context, creds lazyinit.Credentials) (*sdk.Client, error) {
//			token, err := creds.Text("token")
//			if err != nil {
//				return nil, err
//			}
//			return sdk.Login(ctx, token)
//		})
//	defer cloud.Close()
//
//	client, err := cloud.Get(ctx) // in every Reconcile
//
// Nothing wakes your objects when the credentials arrive. To spare them the
// controller's growing backoff, wait with a result:
//
//	if d := lazyinit.RetryAfter(err); d > 0 {
//		return ctrl.Result{RequeueAfter: min(d, time.Minute)}, nil
//	}
//
// Credentials come from [FromDir], [FromFunc], or a Secret through package
// [github.com/safereconcile/safereconcile/lazyinit/secretsource]. [New] needs no
// source, and [Keyed] holds a guard per tenant.
//
// # Guarantees
//
//   - A caller gets a value that is not nil, or an error. A ready [Guard.Get]
//     takes no lock and allocates nothing.
//   - One build runs at a time, for all callers. Each can leave when its own
//     context ends. A build that times out, or whose credentials change, is
//     cancelled and abandoned; what it returns is closed and never served.
//   - Failure does not stick. Callers get the cause at once during a backoff, and
//     the first call after it builds again. See [RetryAfter] and [Reject].
//   - Once the value has been asked for, changed credentials are tried at once,
//     whatever the backoff. Equal content rebuilds nothing.
//   - A source that cannot be read has not changed, so the value stays. Missing
//     credentials drop it, unless [WithKeepLastGood] is set.
//   - A replaced value is closed exactly once, after its last lease. See
//     [OnClose] and [Guard.Use].
//   - An error is one line of at most 1 KiB, scrubbed of the source's values and
//     never a Kubernetes NotFound. See [ErrNotSynced] and its neighbours.
//
// # Limits
//
//   - Go cannot stop a goroutine. A builder that ignores its context outlives
//     [Guard.Close], and while four such builds are running no other is started.
//   - Nothing is retried in the background. Callers and [Guard.Check] drive the
//     retries.
//   - No pause follows an invalidation. If logging in works and every call is
//     refused, each round of calls costs a login.
//   - Pauses are kept in memory. A restart, an evicted key and each further
//     replica cost one more login with rejected credentials.
//   - Scrubbing finds each value, and the lines and settings of one that is a
//     file, as they are or quoted, URL-escaped or in base64. A value under six
//     bytes is found only as a whole word. It cannot find what was derived from a
//     value, and leaves alone the errors that [errors.As] reaches and those of a
//     [Guard.Use] callback.
package lazyinit
