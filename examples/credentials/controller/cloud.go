package controller

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/safereconcile/safereconcile/lazyinit"
)

// Cloud is the only way to the block storage client.
type Cloud = lazyinit.Guard[*gophercloud.ServiceClient]

// NewCloud logs in when first needed, when src changes, and after a 401.
func NewCloud(src lazyinit.Source) *Cloud {
	return lazyinit.NewFrom(src, login,
		lazyinit.WithName("openstack"),
		lazyinit.WithInvalidateOn(isUnauthorized),
		lazyinit.WithObserver(func(_ context.Context, e lazyinit.Event) {
			ctrl.Log.WithName(e.Name).Info("Client state changed", "reason", e.Reason, "err", e.Err)
		}))
}

func login(ctx context.Context, creds lazyinit.Credentials) (*gophercloud.ServiceClient, error) {
	var problems []error
	text := func(key string) string {
		value, err := creds.Text(key)
		problems = append(problems, err)
		return value
	}
	// AllowReauth stays off: after a password change it would try the old one on
	// every call, and lock the account.
	options := gophercloud.AuthOptions{
		IdentityEndpoint: text("auth-url"),
		Username:         text("username"),
		Password:         text("password"),
		DomainName:       text("domain"),
		TenantName:       text("project"),
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}

	provider, err := openstack.NewClient(options.IdentityEndpoint)
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	provider.HTTPClient = http.Client{Transport: transport, Timeout: 30 * time.Second}
	if err := lazyinit.OnClose(ctx, func() error {
		transport.CloseIdleConnections()
		return nil
	}); err != nil {
		return nil, err
	}

	switch err := openstack.Authenticate(ctx, provider, options); {
	case isUnauthorized(err):
		return nil, lazyinit.Reject(err)
	case err != nil:
		return nil, err
	}
	return openstack.NewBlockStorageV3(provider, gophercloud.EndpointOpts{})
}

func isUnauthorized(err error) bool {
	return gophercloud.ResponseCodeIs(err, http.StatusUnauthorized)
}
