package controller

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/safereconcile/safereconcile/examples/provider/internal/cloud"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/ctrlsource"
)

// Buckets with equal connections share one login.
type connection struct {
	secret, ca types.NamespacedName
	endpoint   string
}

func credentials(mgr ctrl.Manager) func(connection) lazyinit.Source {
	secrets, configMaps := ctrlsource.Secrets(mgr), ctrlsource.ConfigMaps(mgr)
	return func(c connection) lazyinit.Source {
		return lazyinit.Join(map[string]lazyinit.Source{
			"auth": secrets(c.secret).NotSecret("username"),
			"tls":  configMaps(c.ca),
		})
	}
}

func login(ctx context.Context, c connection, creds lazyinit.Credentials) (*cloud.Client, error) {
	username, usernameErr := creds.Text("auth/username")
	password, passwordErr := creds.Text("auth/password")
	ca, caErr := creds.Text("tls/ca.crt")
	if err := errors.Join(usernameErr, passwordErr, caErr); err != nil {
		return nil, err
	}
	api, err := cloud.Login(ctx, c.endpoint, ca, username, password)
	if cloud.IsUnauthorized(err) {
		return nil, lazyinit.Reject(err) // Trying again soon could lock the account.
	} else if err != nil {
		return nil, err
	}
	renew := api.Expires.Add(-time.Until(api.Expires) / 5)
	return api, errors.Join(lazyinit.OnClose(ctx, api.Close), lazyinit.RenewAt(ctx, renew, api.Expires))
}
