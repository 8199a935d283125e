model_list:
  - model_name: small
    litellm_params: &mock
      model: openai/gpt-4o-mini
      mock_response: It is so.
      mock_delay: 0.5
      api_key: unused
      # Never called. It is set so that nothing could leave loopback.
      api_base: http://127.0.0.1:@port@/unused
  - model_name: medium
    litellm_params: *mock
  - model_name: large
    litellm_params: *mock

general_settings:
  custom_auth: litellm_auth.limited_key
