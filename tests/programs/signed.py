"""Stores objects in moto, which checks each signature after the first three requests."""

import sys

import boto3
from botocore.exceptions import ClientError


def client(service, key, secret):
    credentials = {"aws_access_key_id": key, "aws_secret_access_key": secret}
    return boto3.client(service, "us-east-1", endpoint_url=sys.argv[1], **credentials)


iam = client("iam", "any", "any")
iam.create_user(UserName="ada")
policy = '{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"*","Resource":"*"}]}'
iam.put_user_policy(UserName="ada", PolicyName="all", PolicyDocument=policy)
key = iam.create_access_key(UserName="ada")["AccessKey"]

s3 = client("s3", key["AccessKeyId"], key["SecretAccessKey"])
s3.create_bucket(Bucket="shop")
for n in range(10):
    s3.put_object(Bucket="shop", Key=f"a//b-{n}", Body=b"x" * 50_000 * n)
    assert len(s3.get_object(Bucket="shop", Key=f"a//b-{n}")["Body"].read()) == 50_000 * n
try:
    client("s3", key["AccessKeyId"], "wrong").list_buckets()
except ClientError as error:
    print(error.response["Error"]["Code"])
